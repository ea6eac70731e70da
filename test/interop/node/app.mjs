// The app that the tests' Pods run. It answers with its version and its Pod's name, and on SIGTERM finishes what it
// has begun. Given a URL, it calls that until its input ends instead, and prints each answer.
import http from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const [url] = process.argv.slice(2);
const MAX_CALLS = 30_000;

if (url) {
  process.stdin.on("end", () => process.exit()).resume();
  await Promise.all([true, true, false].map(callAgainAndAgain));
} else {
  const server = http.createServer({ keepAliveTimeout: 0 }, answer).listen(8080);
  process.on("SIGTERM", () => server.close());
}

function answer(request, response) {
  if (request.url.startsWith("/fail")) console.log((response.statusCode = 503));
  // Slow enough that requests are in flight whenever a Pod leaves.
  setTimeout(() => response.end(`${process.env.VERSION} ${process.env.HOSTNAME}`), 20);
}

async function callAgainAndAgain(keepAlive) {
  const agent = new http.Agent({ keepAlive });
  const call = () => new Promise((resolve, reject) => http.get(url, { agent }, resolve).on("error", reject));
  for (let calls = 0; calls < MAX_CALLS; calls++, await sleep(10))
    console.log(
      await call()
        .then(async (response) => `${response.statusCode} ${await text(response)}`)
        .catch(String),
    );
}

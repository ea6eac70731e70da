// A kubeconfig user's `tokenFile`, which the client library drops when it loads the file.
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import type { User } from "@kubernetes/client-node";
import { load } from "js-yaml";
import { z } from "zod";

const usersOfFile = z.object({
  users: z.array(z.object({ name: z.string(), user: z.object({ tokenFile: z.string().nullish() }).nullish() })),
});

function tokenPath(kubeconfig: string | undefined, userName: string): string | undefined {
  const files = kubeconfig === undefined ? (process.env.KUBECONFIG || undefined)?.split(delimiter) : [kubeconfig];
  for (const file of (files ?? [join(homedir(), ".kube/config")]).filter((each) => existsSync(each))) {
    const { data } = usersOfFile.safeParse(load(readFileSync(file, "utf8")));
    const tokenFile = data?.users.find(({ name }) => name === userName)?.user?.tokenFile;
    if (tokenFile) return resolve(dirname(file), tokenFile);
  }
  return undefined;
}

/**
 * Returns a function that gives the file's present token, if the user has such a file. As in client-go, the last token
 * read, or else the user's `token`, stands in while the file is missing or empty, as it can be during a rotation.
 */
export function tokenFileReader(kubeconfig: string | undefined, user: User | null): (() => string) | undefined {
  const path = user ? tokenPath(kubeconfig, user.name) : undefined;
  if (path === undefined) return undefined;
  let token = user?.token;
  const read = () => {
    try {
      token = readFileSync(path, "utf8").trim() || token;
    } catch (error) {
      if (!token) throw error;
    }
    if (!token) throw new Error(`its tokenFile ${path} is empty`);
    return token;
  };
  read();
  return read;
}

// The first process of a test's namespaces. It opens sockets in them for the test, and when the test's process goes,
// however that happens, it exits, at which the kernel ends every other process in them.
import dgram from "node:dgram";
import net from "node:net";

process.on("disconnect", () => process.exit());

process.on("message", ({ id, listen, connect, bind }) => {
  const fail = ({ code, message }) => process.send({ id, error: { code, message } });
  if (connect) {
    // Paused, so that what a server says first is left for the test to read.
    const socket = net.connect(connect, () => process.send({ id }, socket.off("error", fail))).pause();
    socket.on("error", fail).setTimeout(connect.timeout, () => socket.destroy(new Error("the connection timed out")));
    return;
  }
  const handOver = () => process.send({ id }, handle, () => handle.close());
  const handle = listen ? net.createServer() : dgram.createSocket(bind.address.includes(":") ? "udp6" : "udp4");
  handle.on("error", fail);
  if (listen) handle.listen(listen, handOver);
  else handle.bind(bind, handOver);
});

process.send({ id: 0 });

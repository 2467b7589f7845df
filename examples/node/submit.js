// Submits one command as a pod, follows it, and exits with its code.
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";
import { connect, fail, metadata, retrying, status } from "./connection.js";

const command = process.argv.slice(2);
if (!command.length) fail("give a command, as in: node submit.js echo hello", 2);

async function submit() {
  const stub = connect("PodService");
  const pod = {
    metadata: { generateName: "node-" },
    spec: { containers: [{ command, resources: { requests: { cpu: "1" } } }] },
  };
  // Every try has the same id, so a lost answer cannot make a second pod.
  const request = { pods: [pod], requestId: randomUUID() };
  const call = promisify(stub.submitPods.bind(stub));
  return retrying([status.UNAVAILABLE, status.DEADLINE_EXCEEDED], () =>
    call(request, metadata(), { deadline: Date.now() + 30_000 }),
  );
}

async function follow({ pods: [{ namespace, name }], position }) {
  const stub = connect("WatchService");
  let shown;
  return retrying([status.UNAVAILABLE], async () => {
    const stream = stub.watch({ after: position, namespace, names: [name] }, metadata());
    for await (const response of stream) {
      for (const { type, pod } of response.events) {
        const { phase, nodeName, message, attempts } = pod.status;
        const line = [name, phase, nodeName && `on ${nodeName}`, message].filter(Boolean).join(" ");
        if (line !== shown) console.log((shown = line));
        if (phase === "Succeeded") return 0;
        if (phase === "Failed" || type === "EVENT_TYPE_DELETED") {
          return attempts.at(-1)?.exitCode || 1;
        }
      }
      position = response.position;
    }
    throw { code: status.UNAVAILABLE, message: "the watch has ended" };
  });
}

submit().then(follow).then(process.exit, (error) => fail(error.message));

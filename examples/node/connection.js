// Stubs made from the proto files, with the server and the token that the environment names.
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const { PODYARD_SERVER, PODYARD_TOKEN, PODYARD_HOME, PODYARD_CA_FILE } = process.env;
const server = PODYARD_SERVER || "127.0.0.1:7451";

const definitions = protoLoader.loadSync(
  ["agent", "pod", "watch"].map((name) => `podyard/v1/${name}_service.proto`),
  {
    includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
    defaults: true,
    enums: String,
    longs: Number,
    oneofs: true,
  },
);

export const { status } = grpc;

export function connect(service) {
  const Stub = grpc.loadPackageDefinition(definitions).podyard.v1[service];
  const credentials = PODYARD_CA_FILE
    ? grpc.credentials.createSsl(PODYARD_CA_FILE === "system" ? null : readFileSync(PODYARD_CA_FILE))
    : grpc.credentials.createInsecure();
  // By default a channel waits up to two minutes to reconnect, which is longer than a lease.
  return new Stub(server, credentials, {
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 3000,
  });
}

export function metadata() {
  const file = join(PODYARD_HOME || join(homedir(), ".podyard"), "token");
  const token = PODYARD_TOKEN || (existsSync(file) ? readFileSync(file, "utf8") : "");
  const headers = new grpc.Metadata();
  if (token) headers.set("authorization", `Bearer ${token.trim()}`);
  return headers;
}

// Calls `work` until it returns, with backoff and jitter after an error with one of the `codes`.
export async function retrying(codes, work) {
  for (let pause = 100; ; pause = Math.min(2 * pause, 3000)) {
    const began = performance.now();
    try {
      return await work();
    } catch (error) {
      if (!codes.includes(error.code)) throw error;
      if (performance.now() - began > 10_000) pause = 100;
      if (pause === 100) console.error(`${server}: ${error.message}; trying again`);
      await sleep(pause * (0.5 + Math.random() / 2));
    }
  }
}

export function fail(message, code = 1) {
  console.error(`${basename(process.argv[1])}: ${message}`);
  process.exit(code);
}

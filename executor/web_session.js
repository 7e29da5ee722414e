// Runs one model in onnxruntime-web, on WebAssembly, for web_session.py.
const fs = require("fs");
const readline = require("readline");

console.log = console.info = console.error; // the standard output is for answers
const ort = require("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const ARRAYS = {
  bool: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array,
};

function fromJson({ dtype, shape, data }) {
  if (dtype === "string") return new ort.Tensor(dtype, data, shape);
  if (!(dtype in ARRAYS)) throw new Error(`JavaScript has no array of ${dtype}`);
  return new ort.Tensor(dtype, new ARRAYS[dtype](new Uint8Array(Buffer.from(data, "base64")).buffer), shape);
}

function toJson({ type, dims, data }) {
  const content = type === "string" ? data : Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  return { dtype: type, shape: dims, data: content };
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}

let session;

async function answer({ model, feeds, outputs }) {
  if (model === undefined) {
    return { results: mapValues(await session.run(mapValues(feeds, fromJson), outputs), toJson) };
  }
  await session?.release();
  session = undefined;
  session = await ort.InferenceSession.create(fs.readFileSync(model), { logSeverityLevel: 4 });
  return { version: ort.env.versions.web, inputs: session.inputNames, outputs: session.outputNames };
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const reply = await answer(JSON.parse(line)).catch((error) => ({ error: String(error?.message ?? error) }));
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();

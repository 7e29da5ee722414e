// Runs one model in TensorFlow.js, on its plain CPU backend, for tfjs_session.py.
const fs = require("fs");
const readline = require("readline");

console.log = console.info = console.error; // the standard output is for answers
const tf = require("@tensorflow/tfjs");
const ARRAYS = { bool: Uint8Array, int32: Int32Array, float32: Float32Array };

function fromJson({ dtype, shape, data }) {
  if (dtype === "string") return tf.tensor(data, shape, dtype);
  if (!(dtype in ARRAYS)) throw new Error(`TensorFlow.js cannot be fed ${dtype}`);
  return tf.tensor(new ARRAYS[dtype](new Uint8Array(Buffer.from(data, "base64")).buffer), shape, dtype);
}

function toJson(tensor) {
  const { dtype, shape } = tensor, values = tensor.dataSync();
  if (dtype === "string") return { dtype, shape, data: values };
  const array = (ARRAYS[dtype] ?? Float32Array).from(values);
  return { dtype, shape, data: Buffer.from(array.buffer).toString("base64") };
}

let model;

async function load(path, shards, isGraph) {
  const json = JSON.parse(fs.readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
  const groups = json.weightsManifest ?? [];
  const weightData = new Uint8Array(Buffer.concat(shards.map((shard) => fs.readFileSync(shard)))).buffer;
  const weightSpecs = groups.flatMap((group) => group.weights);
  const files = tf.io.fromMemory({ ...json, trainingConfig: undefined, weightSpecs, weightData });
  await tf.setBackend("cpu");
  model = await (isGraph ? tf.loadGraphModel(files) : tf.loadLayersModel(files));
  if (model instanceof tf.Sequential && !model.built) model.build(); // which names its inputs and outputs
  return { version: tf.version.tfjs, inputs: model.inputNames, outputs: model.outputNames };
}

async function answer({ path, shards, isGraph, feeds, outputs }) {
  if (path !== undefined) return load(path, shards, isGraph);
  const fed = Object.fromEntries(Object.entries(feeds).map(([name, feed]) => [name, fromJson(feed)]));
  let results;
  if (model instanceof tf.GraphModel) {
    results = [await model.executeAsync({ ...fed }, outputs)].flat();
  } else {
    if (model.stateful) model.resetStates();
    results = [model.predictOnBatch(model.inputNames.map((name) => fed[name]))].flat();
  }
  const reply = { results: results.map(toJson) };
  const stored = new Set(model instanceof tf.GraphModel ? Object.values(model.weights).flat() : []);
  tf.dispose([fed, results.filter((tensor) => !stored.has(tensor))]);
  return reply;
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const reply = await answer(JSON.parse(line)).catch((error) => ({ error: String(error?.message ?? error) }));
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();

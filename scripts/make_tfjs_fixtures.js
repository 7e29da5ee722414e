// Writes the models in tests/importer/tfjs, each with what TensorFlow.js computes from it. Needs @tensorflow/tfjs.
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

const ROOT = path.join(__dirname, "..", "tests", "importer", "tfjs");
const L = tf.layers;
let seed = 0;
const noise = (shape) => tf.randomUniform(shape, -1, 1, "float32", ++seed);

function write(name, json, weights, bytes, ports) {
  const folder = path.join(ROOT, name), cut = (bytes.length >> 1) | 1; // inside a number
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(path.join(folder, "shard1.bin"), bytes.subarray(0, cut));
  fs.writeFileSync(path.join(folder, "shard2.bin"), bytes.subarray(cut));
  const weightsManifest = [{ paths: ["shard1.bin", "shard2.bin"], weights }];
  fs.writeFileSync(path.join(folder, "model.json"), JSON.stringify({ ...json, weightsManifest }));
  const spelt = (names, tensors) => Object.fromEntries(tensors.map((t, at) => [names[at], [t.dtype, t.arraySync()]]));
  fs.writeFileSync(path.join(folder, "expected.txt"), JSON.stringify(ports.map((side) => spelt(...side))));
}

async function writeLayers(name, model, feeds, edit = () => {}) {
  model.setWeights(model.weights.map((w) => (/variance/.test(w.name) ? noise(w.shape).abs() : noise(w.shape))));
  let saved;
  await model.save(tf.io.withSaveHandler(async (artifacts) => (saved = artifacts)));
  edit(saved.modelTopology.config.layers);
  const loaded = await tf.loadLayersModel(tf.io.fromMemory(saved));
  const { weightSpecs, weightData, ...json } = saved;
  const results = [loaded.predict(feeds)].flat();
  const ports = [[loaded.inputNames, feeds], [loaded.outputNames, results]];
  write(name, json, weightSpecs, Buffer.from(weightData), ports);
}

const chain = (x, ...layers) => layers.reduce((y, layer) => layer.apply(y), x);

function vision() {
  const x = tf.input({ shape: [6, 6, 2], name: "image" });
  const inner = tf.sequential({ layers: [L.dense({ units: 3, inputShape: [2], activation: "gelu" })] });
  const y = chain(
    x, L.rescaling({ scale: 2, offset: -1 }), L.conv2d({ filters: 2, kernelSize: 3, padding: "same", activation: "relu6" }),
    L.batchNormalization(), L.depthwiseConv2d({ kernelSize: 2, name: "dilated" }), L.prelu({ sharedAxes: [1, 2] }),
    L.upSampling2d({ interpolation: "bilinear" }), L.averagePooling2d({ poolSize: 3, strides: 2, padding: "same" }),
    L.separableConv2d({ filters: 2, kernelSize: 2, activation: "hardSigmoid" }),
    L.conv2dTranspose({ filters: 2, kernelSize: 3, strides: 2, padding: "same" }),
    L.reLU({ maxValue: 0.9, name: "leaky" }),
  );
  const joined = L.concatenate().apply([y, chain(y, L.layerNormalization(), L.dropout({ rate: 0.5 }))]);
  const outputs = [joined, chain(y, L.globalAveragePooling2d({}), inner, L.softmax())];
  return writeLayers("vision", tf.model({ inputs: x, outputs }), [noise([2, 6, 6, 2])], (layers) => {
    // As the converter copies them from Keras. TensorFlow.js does not read them.
    layers.find((layer) => layer.name === "dilated").config.dilation_rate = [2, 2];
    layers.find((layer) => layer.name === "leaky").config.negative_slope = 0.3;
  });
}

function text() {
  const layers = [
    L.embedding({ inputDim: 5, outputDim: 3, inputLength: 4, maskZero: true }),
    L.bidirectional({ layer: L.lstm({ units: 2, returnSequences: true }), mergeMode: "concat" }),
    L.gru({ units: 2, returnSequences: true }),
    L.timeDistributed({ layer: L.dense({ units: 3, activation: "logSoftmax" }) }),
  ];
  return writeLayers("text", tf.sequential({ layers }), [tf.tensor([[1, 4, 0, 2], [3, 2, 0, 0]])]);
}

async function graph() {
  const weights = [], parts = [], node = [];
  const type = (name) => ({ type: `DT_${name}` }), T = type("FLOAT"), s = (word) => ({ s: btoa(word) });
  const add = (name, op, input, attr, nodes = node) => nodes.push({ name, op, input, attr });
  const placeholder = (name, dtype, ...sizes) =>
    add(name, "Placeholder", [], { dtype: type(dtype), shape: { shape: { dim: sizes.map((size) => ({ size })) } } });
  function constant(name, dtype, spec, bytes, nodes = node) {
    add(name, "Const", [], { dtype: type(dtype), value: { tensor: { dtype: `DT_${dtype}` } } }, nodes);
    weights.push({ name, dtype: dtype === "FLOAT" ? "float32" : "int32", ...spec });
    parts.push(Buffer.from(bytes.buffer));
  }
  const floats = (name, shape, nodes) => constant(name, "FLOAT", { shape }, noise(shape).dataSync(), nodes);
  const steps = (Kind, count, top) => Kind.from(noise([count]).abs().mul(top).dataSync());
  const fused = (...ops) => ({
    T, fused_ops: { list: { s: ops.map(btoa) } }, num_args: { i: `${ops.includes("Prelu") + 1}` },
    strides: { list: { i: ["1", "1", "1", "1"] } }, dilations: { list: { i: ["1", "1", "1", "1"] } },
    padding: s("SAME"), data_format: s("NHWC"), leakyrelu_alpha: { f: 0.3 },
  });

  placeholder("x", "FLOAT", -1, 3, 3, 2);
  placeholder("ids", "INT64", 3);
  placeholder("words", "STRING", 2);
  placeholder("table", "RESOURCE");
  const bytes = { dtype: "uint8", scale: 0.01, min: -1.2 }, shorts = { dtype: "uint16", scale: 4e-5, min: -1 };
  constant("w", "FLOAT", { shape: [2, 2, 2, 2], quantization: bytes }, steps(Uint8Array, 16, 255));
  constant("d", "FLOAT", { shape: [2, 2, 2, 1], quantization: shorts }, steps(Uint16Array, 8, 65535));
  constant("bias", "FLOAT", { shape: [2], quantization: { dtype: "float16" } }, Uint16Array.of(0x3555, 0xb800));
  constant("flat", "INT32", { shape: [2], quantization: { dtype: "uint8", scale: 0.5, min: -1.2 } }, Uint8Array.of(0, 6));
  constant("divisor", "INT64", { shape: [] }, Int32Array.of(4));
  constant("axis", "INT32", { shape: [] }, Int32Array.of(1));
  floats("slope", [1, 1, 2]);
  floats("m", [3, 2]);
  floats("row", [3]);
  add("conv", "_FusedConv2D", ["x", "w", "bias", "slope"], fused("BiasAdd", "Prelu"));
  add("depthwise", "FusedDepthwiseConv2dNative", ["conv", "d", "bias"], fused("BiasAdd", "Elu"));
  add("prelu", "Prelu", ["depthwise", "slope"], {});
  add("rows", "Reshape", ["prelu", "flat"], { T });
  add("dense", "_FusedMatMul", ["rows", "m", "row"], { ...fused("BiasAdd", "LeakyRelu"), transpose_b: { b: true } });
  add("best", "ArgMax", ["dense", "axis"], { T, output_type: type("INT64") });
  add("rest", "Mod", ["ids", "divisor"], { T: type("INT64") });
  add("quotient", "Div", ["ids", "divisor"], { T: type("INT64") });
  add("score", "LookupTableFindV2", ["table", "words", "missing"], { Tin: type("STRING"), Tout: T });
  floats("missing", []);

  const setup = [], table = { key_dtype: type("STRING"), value_dtype: T };
  constant("keys", "STRING", { shape: [2], dtype: "string" }, Uint8Array.of(1, 0, 0, 0, 97, 2, 0, 0, 0, 195, 169), setup);
  floats("values", [2], setup);
  add("hash_table", "HashTableV2", [], table, setup);
  add("fill", "LookupTableImportV2", ["hash_table", "keys", "values"], { Tin: type("STRING"), Tout: T }, setup);
  add("handle", "Identity", ["hash_table", "^fill"], { T: type("RESOURCE") }, setup);

  const entries = (...names) => Object.fromEntries(names.map((name) => [`the_${name}`, { name: `${name}:0` }]));
  const inputs = { ...entries("x", "ids", "words"), table: { name: "table:0", resourceId: 7 } };
  const json = {
    format: "graph-model", modelTopology: { node, versions: {} }, modelInitializer: { node: setup },
    signature: { inputs, outputs: entries("dense", "best", "rest", "quotient", "score") },
    initializerSignature: { outputs: { "handle:0": { name: "handle:0", resourceId: 7 } } },
  };
  const data = Buffer.concat(parts);
  const model = await tf.loadGraphModel(tf.io.fromMemory({ ...json, weightSpecs: weights, weightData: new Uint8Array(data).buffer }));
  const feeds = [noise([2, 3, 3, 2]), tf.tensor([-7, 7, 8], [3], "int32"), tf.tensor(["é", "b"])];
  write("graph", json, weights, data, [[model.inputNodes, feeds], [model.outputNodes, await model.executeAsync(feeds)]]);
}

vision().then(text).then(graph);

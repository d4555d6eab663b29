// Runs converted models for worker.py. Each line of input is a request, and gets one line back.
const fs = require('fs');
const readline = require('readline');
const tf = require('@tensorflow/tfjs');

async function run({folder, feeds, fetches}) {
  const json = JSON.parse(fs.readFileSync(`${folder}/model.json`));
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async (groups) => {
    const files = groups.flatMap((group) => group.paths.map((p) => fs.readFileSync(`${folder}/${p}`)));
    return [groups.flatMap((group) => group.weights), new Uint8Array(Buffer.concat(files)).buffer];
  });
  const model = await tf.loadGraphModel({load: async () => artifacts});
  const results = [];
  for (const feed of feeds) {
    const known = [...model.inputNodes, ...Object.keys(json.signature?.inputs ?? {})].map((n) => n.split(':')[0]);
    const taken = Object.entries(feed).filter(([name]) => known.includes(name));
    const inputs = taken.map(([name, [kind, shape, items]]) =>
      [name, tf.tensor(kind === 'string' ? items : items.map(Number), shape, kind)]);
    const outputs = [await model.executeAsync(Object.fromEntries(inputs), fetches)].flat();
    // As text, since JSON has no NaN.
    results.push(outputs.map((t) => [t.dtype, t.shape, Array.from(t.dataSync(), String)]));
  }
  return results;
}

(async () => {
  tf.enableProdMode();
  for await (const line of readline.createInterface({input: process.stdin})) {
    console.log(JSON.stringify(await run(JSON.parse(line)).catch(String)));
  }
})();

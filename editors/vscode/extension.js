// Starts `graphdsl lsp`, which does all the work, and tells specs from other YAML by itself.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function stop() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) await running.stop();
}

async function start(watcher) {
  await stop();
  const settings = vscode.workspace.getConfiguration("graphdsl");
  const command = settings.get("path");
  // It starts in the first workspace folder, so a relative path counts from there.
  const server = { command, args: ["lsp", ...settings.get("arguments")] };
  const documentSelector = ["yaml", "json"].flatMap((language) =>
    ["file", "untitled"].map((scheme) => ({ language, scheme })),
  );
  client = new LanguageClient("graphdsl", server, { documentSelector, synchronize: { fileEvents: watcher } });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(`Cannot start "${command} lsp". Set graphdsl.path to where graphdsl is installed.`);
  }
}

exports.activate = (context) => {
  const watcher = vscode.workspace.createFileSystemWatcher("**/*.{yaml,yml,json,txt,npy,npz,safetensors,pb,pbtxt}");
  context.subscriptions.push(
    watcher,
    vscode.commands.registerCommand("graphdsl.restart", () => start(watcher)),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("graphdsl") && start(watcher)),
  );
  return start(watcher);
};

exports.deactivate = stop;

// Makes the edits of Renovate's pull requests with Renovate's own code, which its platform `local` never reaches.
// Arguments: Renovate's folder, and one to write in. Reads the updates from stdin, and prints each edited text.
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";

const [renovate, scratch] = process.argv.slice(2);
const { GlobalConfig } = await import(`${renovate}/dist/config/global.js`);
const { doAutoReplace } = await import(`${renovate}/dist/workers/repository/update/branch/auto-replace.js`);

GlobalConfig.set({ localDir: scratch });
const texts = [];
for (const update of await json(process.stdin)) {
  texts.push(await doAutoReplace(update, readFileSync(update.packageFile, "utf8"), false));
}
console.log(JSON.stringify(texts));

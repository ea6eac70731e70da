import { cpSync } from "node:fs";
import { test } from "vitest";
import { folderWith } from "../support/folder.ts";
import { expectReleasedStore, releasedPath } from "./stores.ts";

test("a state folder of format 1 opens whole", async () => {
  const state = folderWith().path("state");
  cpSync(releasedPath("folder-1", "state"), state, { recursive: true });
  await expectReleasedStore("folder-1", { state });
});

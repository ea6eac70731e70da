// The entry point `meshloom/testing`: what the author of a plugin or a store needs, with no server and no test framework.
export { assertStore, type AssertStoreOptions } from "./assert-store.ts";
export { assertPure } from "./purity.ts";
export { sampleResources, testMesh, type TestMesh, type TestOptions } from "./test-mesh.ts";

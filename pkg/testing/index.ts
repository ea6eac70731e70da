// The entry point `meshloom/testing`: what a plugin's author needs, with no server and no test framework.
export { assertPure } from "./purity.ts";
export { sampleResources, testMesh, type TestMesh, type TestOptions } from "./test-mesh.ts";

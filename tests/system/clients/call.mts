// Calls the service through the types that openapi-typescript generates.
import createClient from "openapi-fetch";
import type { paths } from "./bregma.js";

declare const process: { argv: string[] };

// The second type argument selects the JSON responses, for results and for errors.
const client = createClient<paths, `application/${string}json`>({ baseUrl: process.argv[2] });
const data = [[1e9 + 0.25], [1e9 + 0.5], [1e9 + 8], [1e9 + 9]];

const means = await client.POST("/cluster", { body: { data, k: 2 } });
const merged = await client.POST("/cluster", { body: { data, k: 2, method: "agglomerative" } });
const created = await client.POST("/jobs", { body: { data: [1, 2, 8, 9], k: 2 } });
const path = { id: created.data!.id };
const job = await client.GET("/jobs/{id}", { params: { path, query: { wait: 60 } } });
const result = await client.GET("/jobs/{id}/result", { params: { path } });
const refused = await client.POST("/cluster", { body: { data, k: 9 } });

console.log(
  JSON.stringify({
    centers: means.data?.centers,
    first_merge: merged.data?.tree?.linkage[0],
    job: job.data?.status,
    labels: result.data?.labels,
    error: refused.error?.status,
  }),
);

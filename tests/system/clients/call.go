// Calls the service through the package that OpenAPI Generator generates.
package main

import (
	"context"
	"encoding/json"
	"os"

	bregma "example.com/bregma"
)

func must[T any](value T, _ any, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	configuration := bregma.NewConfiguration()
	configuration.Servers = bregma.ServerConfigurations{{URL: os.Args[1]}}
	client, ctx := bregma.NewAPIClient(configuration), context.Background()

	request := bregma.ClusterRequest{}
	for _, cell := range []float64{1e9 + 0.25, 1e9 + 0.5, 1e9 + 8, 1e9 + 9} {
		request.Data = append(request.Data, &[]*float64{bregma.PtrFloat64(cell)})
	}
	request.SetK(2)
	merging, impossible := request, bregma.ClusterRequest{Data: request.Data}
	merging.SetMethod("agglomerative")
	impossible.SetK(9)

	means := must(client.ClusteringAPI.Cluster(ctx).ClusterRequest(request).Execute())
	tree := must(client.ClusteringAPI.Cluster(ctx).ClusterRequest(merging).Execute()).GetTree()
	created := must(client.JobsAPI.CreateJob(ctx).ClusterRequest(request).Execute())
	job := must(client.JobsAPI.GetJob(ctx, created.Id).Wait(60).Execute())
	result := must(client.JobsAPI.GetJobResult(ctx, created.Id).Execute())
	_, _, err := client.ClusteringAPI.Cluster(ctx).ClusterRequest(impossible).Execute()

	json.NewEncoder(os.Stdout).Encode(map[string]any{
		"centers":     means.Centers,
		"first_merge": tree.Linkage[0],
		"job":         job.Status,
		"labels":      result.Labels,
		"error":       err.(*bregma.GenericOpenAPIError).Model().(bregma.Problem).Status,
	})
}

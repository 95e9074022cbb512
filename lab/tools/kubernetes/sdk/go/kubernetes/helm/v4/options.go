package v4

import "github.com/pulumi/pulumi/sdk/v3/go/pulumi"

type (
	RepositoryOptsInput = pulumi.Input
	PostRendererInput   = pulumi.Input
)

type RepositoryOpts struct {
	CaFile, CertFile, KeyFile pulumi.AssetOrArchive
	Repo, Username, Password  *string
}

type PostRenderer struct {
	Command string
	Args    []string
}

// A stand-in for the Go and .NET language hosts; the binary's name picks the language.
// It calls Pulumi's own SDK generators, and runs a Go program that is already built.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	dotnet "github.com/pulumi/pulumi-dotnet/pulumi-language-dotnet/v3/codegen"
	golang "github.com/pulumi/pulumi/pkg/v3/codegen/go"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
	"github.com/pulumi/pulumi/sdk/v3/go/common/util/rpcutil"
	rpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

type host struct {
	rpc.UnimplementedLanguageRuntimeServer
}

func (host) GetPluginInfo(context.Context, *emptypb.Empty) (*rpc.PluginInfo, error) {
	return &rpc.PluginInfo{}, nil
}

func (host) GetRequiredPackages(context.Context, *rpc.GetRequiredPackagesRequest) (*rpc.GetRequiredPackagesResponse, error) {
	return &rpc.GetRequiredPackagesResponse{}, nil
}

// InstallDependencies and Link do nothing: the program is built beforehand, against the SDK in the clone.
func (host) InstallDependencies(*rpc.InstallDependenciesRequest, rpc.LanguageRuntime_InstallDependenciesServer) error {
	return nil
}

func (host) Link(context.Context, *rpc.LinkRequest) (*rpc.LinkResponse, error) {
	return &rpc.LinkResponse{}, nil
}

// Run starts the project's runtime.options.binary, as the released host does when that is set.
func (host) Run(ctx context.Context, req *rpc.RunRequest) (*rpc.RunResponse, error) {
	config, _ := json.Marshal(req.Config)
	program := exec.CommandContext(ctx, req.Info.Options.Fields["binary"].GetStringValue())
	program.Dir, program.Stdout, program.Stderr = req.Info.ProgramDirectory, os.Stdout, os.Stderr
	program.Env = append(os.Environ(),
		"PULUMI_MONITOR="+req.MonitorAddress, "PULUMI_ENGINE="+os.Args[len(os.Args)-1],
		"PULUMI_ORGANIZATION="+req.Organization, "PULUMI_PROJECT="+req.Project, "PULUMI_STACK="+req.Stack,
		"PULUMI_CONFIG="+string(config), fmt.Sprint("PULUMI_DRY_RUN=", req.DryRun),
	)
	if err := program.Run(); err != nil {
		return &rpc.RunResponse{Error: err.Error()}, nil
	}
	return &rpc.RunResponse{}, nil
}

func generate(source string, loader schema.Loader) (map[string][]byte, error) {
	var spec schema.PackageSpec
	if err := json.Unmarshal([]byte(source), &spec); err != nil {
		return nil, err
	}
	// As `pulumi package add` has it, which gives a Go SDK its go.mod.
	spec.Meta = &schema.MetadataSpec{ModuleFormat: "(.*)", SupportPack: true}
	pkg, problems, err := schema.BindSpec(spec, loader, schema.ValidationOptions{})
	switch {
	case err != nil:
		return nil, err
	case problems.HasErrors():
		return nil, problems
	case strings.HasSuffix(os.Args[0], "dotnet"):
		return dotnet.GeneratePackage("pulumi-language-dotnet", pkg, nil, nil)
	default:
		return golang.GeneratePackage("pulumi-language-go", pkg, nil)
	}
}

func (host) GeneratePackage(_ context.Context, req *rpc.GeneratePackageRequest) (*rpc.GeneratePackageResponse, error) {
	loader, err := schema.NewLoaderClient(req.LoaderTarget)
	if err != nil {
		return nil, err
	}
	files, err := generate(req.Schema, loader)
	for name, content := range files {
		target := filepath.Join(req.Directory, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, content, 0o644))
	}
	return &rpc.GeneratePackageResponse{}, err
}

func main() {
	server, err := rpcutil.ServeWithOptions(rpcutil.ServeOptions{Init: func(s *grpc.Server) error {
		rpc.RegisterLanguageRuntimeServer(s, host{})
		return nil
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.Port)
	log.Fatal(<-server.Done)
}

package v2

import (
	"errors"

	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
)

func RegisterResource(*pulumi.Context, string, string, string, any, ...pulumi.ResourceOption) (pulumi.CustomResource, error) {
	return nil, errors.New("the lab's Kubernetes plugin is built without ConfigFile, ConfigGroup, Directory and Chart")
}

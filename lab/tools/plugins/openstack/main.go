// The OpenStack plugin for the lab: Pulumi's bridge around the Terraform provider, the two parts
// of the released plugin, with a table of only the tokens that we use.
package main

import (
	"strings"

	"github.com/pulumi/pulumi-terraform-bridge/v3/pkg/tfbridge"
	shimv2 "github.com/pulumi/pulumi-terraform-bridge/v3/pkg/tfshim/sdk-v2"
	"github.com/pulumi/pulumi/sdk/v3/go/common/tokens"
	"github.com/terraform-provider-openstack/terraform-provider-openstack/v3/openstack"
)

const version = "5.5.3"

// Terraform name to the module and name in the pulumi-openstack SDK.
var resources = map[string]string{
	"blockstorage_volume_v3":             "blockstorage.Volume",
	"compute_instance_v2":                "compute.Instance",
	"compute_interface_attach_v2":        "compute.InterfaceAttach",
	"compute_servergroup_v2":             "compute.ServerGroup",
	"compute_volume_attach_v2":           "compute.VolumeAttach",
	"identity_application_credential_v3": "identity.ApplicationCredential",
	"images_image_v2":                    "images.Image",
	"lb_listener_v2":                     "loadbalancer.Listener",
	"lb_loadbalancer_v2":                 "loadbalancer.LoadBalancer",
	"lb_member_v2":                       "loadbalancer.Member",
	"lb_members_v2":                      "loadbalancer.Members",
	"lb_monitor_v2":                      "loadbalancer.Monitor",
	"lb_pool_v2":                         "loadbalancer.Pool",
	"networking_floatingip_associate_v2": "networking.FloatingIpAssociate",
	"networking_floatingip_v2":           "networking.FloatingIp",
	"networking_network_v2":              "networking.Network",
	"networking_port_v2":                 "networking.Port",
	"networking_router_interface_v2":     "networking.RouterInterface",
	"networking_router_v2":               "networking.Router",
	"networking_secgroup_rule_v2":        "networking.SecGroupRule",
	"networking_secgroup_v2":             "networking.SecGroup",
	"networking_subnet_v2":               "networking.Subnet",
}

var functions = map[string]string{
	"blockstorage_availability_zones_v3": "blockstorage.getAvailabilityZonesV3",
	"blockstorage_quotaset_v3":           "blockstorage.getQuotasetV3",
	"compute_availability_zones_v2":      "compute.getAvailabilityZones",
	"compute_flavor_v2":                  "compute.getFlavor",
	"compute_keypair_v2":                 "compute.getKeypair",
	"compute_limits_v2":                  "compute.getLimitsV2",
	"identity_auth_scope_v3":             "identity.getAuthScope",
	"images_image_ids_v2":                "images.getImageIds",
	"images_image_v2":                    "images.getImage",
	"networking_floatingip_v2":           "networking.getFloatingIp",
	"networking_network_v2":              "networking.getNetwork",
	"networking_port_ids_v2":             "networking.getPortIds",
	"networking_port_v2":                 "networking.getPort",
	"networking_quota_v2":                "networking.getQuotaV2",
	"networking_router_v2":               "networking.getRouter",
	"networking_secgroup_v2":             "networking.getSecGroup",
	"networking_subnet_ids_v2":           "networking.getSubnetIdsV2",
	"networking_subnet_v2":               "networking.getSubnet",
}

func token(path string) string {
	module, name, _ := strings.Cut(path, ".")
	return "openstack:" + module + "/" + strings.ToLower(name[:1]) + name[1:] + ":" + name
}

func main() {
	info := tfbridge.ProviderInfo{
		Name:        "openstack",
		Version:     version,
		P:           shimv2.NewProvider(openstack.Provider()),
		Resources:   map[string]*tfbridge.ResourceInfo{},
		DataSources: map[string]*tfbridge.DataSourceInfo{},
	}
	for name, path := range resources {
		info.Resources["openstack_"+name] = &tfbridge.ResourceInfo{Tok: tokens.Type(token(path))}
	}
	for name, path := range functions {
		info.DataSources["openstack_"+name] = &tfbridge.DataSourceInfo{Tok: tokens.ModuleMember(token(path))}
	}
	// Autonaming is also what makes a resource with an explicit name delete-before-replace.
	info.SetAutonaming(255, "-")
	tfbridge.Main("openstack", version, info, nil)
}

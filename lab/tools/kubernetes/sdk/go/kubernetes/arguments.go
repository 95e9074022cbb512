// Package kubernetes stands in for Pulumi's generated Go SDK, whose 26 MB of source take most of a build.
// The provider needs it only for its own components, such as ConfigFile and Chart, which the lab goes without.
package kubernetes

type UntypedArgs map[string]any

# docs/installer.md describes the settings. One that is null or empty is not passed on, so the
# installer's default holds, or what it inherits from Azure CNI v1's conflist.

# hack/image builds this name and no registry has it. hack/publish writes values that replace it.
image:
  repository: localhost/azcni
  tag: dev
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The DaemonSet is named after the release.
namespace: kube-system
# kubernetes.io/os: linux is always added. No two releases may select the same node.
nodeSelector: {}
affinity: {}
maxUnavailable: 1
resources:
  requests:
    cpu: 5m
    memory: 16Mi
# More variables for the installer, such as v1's AZURE_CNI_MODE, as name and value.
extraEnv: []

# The installer
binDir: /opt/cni/bin
confDir: /etc/cni/net.d
binariesOnly: false
v1Names: false
takeOver: false
cloudInit: true

# The conflist
networkName: ""
# null chains portmap and bandwidth; [] chains nothing.
chain: null
appendPlugins: []

# azcni's entry in the conflist
mode: ""
master: ""
bridge: ""
mtu: null
ipsToRouteViaHost: []
disableHairpinOnHostInterface: null
logLevel: ""
ipMasq: null
nonMasqueradeCIDRs: []
blockMetadata: null
metadataNamespaces: []
wireserverUrl: ""
imdsUrl: ""
dns:
  nameservers: []
  domain: ""
  search: []
  options: []
ipam:
  type: ""
  environment: ""
  subnet: ""
  ipAddress: ""
  queryInterval: null
  interfacesFile: ""
  # A delegate's own keys.
  extra: {}

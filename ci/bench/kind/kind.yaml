# kind's defaults, but for what a host without CAP_SYS_RESOURCE forbids. hubspoke's nodes have the same settings.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri"]
      restrict_oom_score_adj = true
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    cgroupRoot: /
    featureGates: {KubeletInUserNamespace: true}
  - |
    kind: KubeProxyConfiguration
    oomScoreAdj: 0
    conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}

# For a cluster's own kube-scheduler, with kubeadm's paths.
apiVersion: pilotage/v1
kind: Policy
mode: advise
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
leaderElection: {leaderElect: true}

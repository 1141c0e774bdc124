#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm that listens on loopback only, then stops it.
# Needs root on Debian or Ubuntu; installs Slurm and munge if they are missing.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo "slurm-test starts daemons: run it as root, in a container or VM" >&2; exit 1; }
export PATH="$PATH:/usr/sbin"
if ! command -v slurmctld >/dev/null || ! command -v munged >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    slurmctld slurmd slurm-client munge >/dev/null
fi

state=$(mktemp -d)
chmod 755 "$state"
mkdir "$state/controller" "$state/spool"
daemons=()
stop() {
  timeout 10 scancel --user root 2>/dev/null || true
  for _ in $(seq 20); do [ -z "$(timeout 2 squeue --noheader 2>/dev/null)" ] && break; sleep 0.5; done
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$state"
}

read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')
node=$(hostname -s)
export SLURM_CONF="$state/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=cbmtest
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket,cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0,bf_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=test Nodes=$node Default=YES MaxTime=60 State=UP
CONF
trap stop EXIT

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" >"$state/munge.log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$state/munge.socket" ] && break; sleep 0.1; done
slurmctld -D >"$state/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D >"$state/slurmd.log" 2>&1 &
daemons+=($!)

ready() { [ "$(timeout 5 sinfo --noheader --format %t 2>/dev/null)" = idle ]; }
for _ in $(seq 30); do ready && break; sleep 1; done
ready || { tail "$state"/*.log >&2; echo "the test cluster did not start" >&2; exit 1; }
CBM_TEST_SLURM=1 "$@"

# What each run asks of the cluster with EXECUTOR=slurm. null leaves the cluster's default.
partition: null
account: null
qos: null
constraint: null
minutes: 240
gpus: 1
cpus: 4
memory_gb: 16
parallel: 32 # runs at a time; JOBS overrides it
requeues: 20 # how often a run that reaches its time limit is queued again

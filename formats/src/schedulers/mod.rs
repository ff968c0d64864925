//! Files for Slurm, Kubernetes and NCCL.

# One machine with 8 GPUs. For another number, pass --num_processes to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 8

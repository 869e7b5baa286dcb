# Two machines with 8 GPUs each, and one shared output folder.
# On each, pass --machine_rank and the first one's --main_process_ip to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true

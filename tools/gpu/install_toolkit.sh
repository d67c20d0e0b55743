#!/bin/bash
# install_toolkit.sh FOLDER installs nvcc, the CUDA runtime, cuBLAS and NCCL there, from conda-forge.
# The file FOLDER/installed is written last, so an interrupted install is not taken for a toolkit.
set -euo pipefail

if ! command -v micromamba >/dev/null; then
    cat >&2 <<END
There is no nvcc, and no micromamba to install it with. Do one of these, then run \`make cuda\` again:
  - Put micromamba on the PATH. It is a single program from the mamba project, and needs no root.
  - Install NVIDIA's CUDA 13 toolkit and NCCL. Put nvcc on the PATH, or pass NVCC=DIR/bin/nvcc to make.
END
    exit 1
fi

folder=$(realpath -m "$1")
echo "Installing CUDA 13.0 in $folder" >&2
micromamba create -q -y -p "$folder" -c conda-forge cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl \
    cuda-cudart-dev cuda-cudart-static libcublas-dev nccl cuda-cuobjdump
touch "$folder/installed"

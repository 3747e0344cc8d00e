# Everything that weft needs to build, run and pass its tests, with no root. See docs/guide/install.md.
#
#   micromamba create -f environment.yml && micromamba activate weft      (or conda env create -f environment.yml)
#
# For GPUs, add: micromamba install -c conda-forge cuda-nvcc cuda-cudart-dev libcublas-dev nccl cuda-version=12
name: weft
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tools
  - gcc_linux-64 >=12,<15
  - gxx_linux-64 >=12,<15
  - cmake >=3.25
  - ninja
  - pkg-config
  # Libraries
  - openmpi >=4.1
  - hdf5 >=1.10 nompi_*
  - eigen >=3.4,<4
  - fmt >=9
  - libarchive
  - libboost-devel >=1.74
  - libcurl
  - libhwloc >=2.1
  - libhwy >=1.0
  - libparquet >=21
  - libutf8proc
  - nlohmann_json >=3.10
  - pcre2
  - tomlplusplus >=3
  - xxhash
  - zlib
  - zstd
  # Tests
  - gtest
  - gmock
  - python >=3.11
  - h5py
  - pyarrow

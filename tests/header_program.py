"""Calls a function of `tuned.cuh` from C++."""

import subprocess
from pathlib import Path

from helpers import nvcc


def run_header(function, inputs, expected, sizes, device):
    """For float32 inputs and one output. Without a GPU, the program is only built."""

    def array(name, values):
        listed = ", ".join(f"{float(value)}f" for value in values.flat)
        return f"float* {name} = managed({{{listed}}});\n"

    names = [f"input_{index}" for index in range(len(inputs))]
    shape = ", ".join(map(str, sizes))
    Path("main.cu").write_text(f"""#include <cstdio>
        #include "tuned.cuh"
        float* managed(std::initializer_list<float> values) {{
          float* array;
          cudaMallocManaged(&array, values.size() * sizeof(float));
          return (float*)memcpy(array, values.begin(), values.size() * sizeof(float));
        }}
        int main() {{
          {"".join(map(array, names, inputs))}{array("output", expected * 0 - 99)}
          void* workspace;
          cudaMalloc(&workspace, {function}_workspace_size({shape}) + 1);
          if ({function}({", ".join(names)}, output, {shape}, workspace, 0)) return 1;
          if (cudaDeviceSynchronize()) return 2;
          for (int i = 0; i < {expected.size}; ++i) printf("%.9g\\n", output[i]);
        }}""")
    target = "arch=compute_90a,code=sm_90a"
    if device == "cpu":
        nvcc("-c", f"-gencode={target}", "main.cu")
        return
    nvcc(f"-gencode={target}", "main.cu", "-o", "main")
    assert list(map(float, subprocess.check_output(["./main"]).split())) == list(expected.flat)

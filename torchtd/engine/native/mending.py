"""Takes slow and unused parts out of the code that Inductor has written."""

import re

_INDEX = r"static_cast<int64_t>"
_SUBSTITUTIONS = {
    # Inductor's own threads would report a division by zero through this global flag. Our threads
    # would contend for it. Without the flag, the error is raised at once.
    r"(?m)^.*inductor_cpu_integer_div_error.*$": "",
    # With the sizes as template arguments, a transpose is vectorised.
    rf"transpose_mxn<float,{_INDEX}\((\d+)\),{_INDEX}\(\1\),false>": (
        r"at::vec::transpose_mxn<float,\1,\1>"
    ),
    # A range is built one lane at a time, unless it is a constant.
    r"(at::vec::VectorizedN?<int\d+_t(?:,\d)?>)::arange\((tmp\d+), (\d+)\)": (
        r"(\1(\2) + \1::arange(0, \3))"
    ),
}


def mended(kernels: str) -> str:
    for slow, fast in _SUBSTITUTIONS.items():
        kernels = re.sub(slow, fast, kernels)
    return kernels


def as_function(wrapper: str) -> str | None:
    """Rewrite Inductor's C++ wrapper so that its loop is a plain function, `run`.

    Returns None if the code needs torch's own loader.

    Inductor makes the loop a method of a model, whose constructor takes most of the compile time.

    `run` also takes a function to call before each step, or null. The loop ends if that returns
    false. It travels in the parameter `stream`, for which a CPU has no other use.
    """
    if "constants_->" in wrapper or "aoti_torch_proxy_executor" in wrapper:
        return None
    for unused in (
        r"(?ms)^AOTIRuntimeError AOTInductorModel\w+\(.*?^}\)?$",
        r"(?ms)^AOTInductorModel::AOTInductorModel\(.*?^}$",
        r"(?m)^.*this->kernels_.*$",
    ):
        wrapper = re.sub(unused, "", wrapper)
    before, loop_ends, after = wrapper.partition("_result_scalar) break;")
    if not loop_ends:
        return None
    wrapper = f"{before}_result_scalar || (stream && !((bool (*)())stream)())) break;{after}"
    wrapper = wrapper.replace("AOTInductorModel::run_impl(", "run_impl(")
    wrapper = wrapper.replace("aoti_runtime/model_container.h", "aoti_runtime/model.h")
    return wrapper.replace("this->device_idx_", "-1") + (
        'extern "C" AOTIRuntimeError run(AtenTensorHandle* inputs, AtenTensorHandle* outputs, '
        "void* before_step) "
        "AOTI_RUNTIME_TRY({ AOTINoGradGuard guard; "
        "torch::aot_inductor::run_impl(inputs, outputs, before_step, nullptr); return 0; })\n"
    )

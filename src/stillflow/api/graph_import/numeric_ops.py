"""Complex numbers, transforms, special functions, factorizations and the rarer samplers."""

from typing import Any

from stillflow.api.graph_import.converters import checked, converts, same, through
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.tensor import Tensor
from stillflow.ops.elementwise import conj

converts("SqrtGrad")(lambda y, grad: apply("SqrtGrad", conj(y), grad))  # Its kernel conjugates, and ours does not.
same("Bitcast", "type")
same("Qr Svd Lu", "full_matrices compute_uv output_idx_type")
same("RandomGamma RandomPoissonV2", "seed seed2 dtype")
same("RandomPoisson", "seed seed2 dtype", "RandomPoissonV2")
same("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal", "dtype")
same("StatelessRandomUniformInt StatelessMultinomial", "output_dtype")
same("GuaranteeConst", ours="Identity")
through("BroadcastArgs", "broadcast_dynamic_shape")
through("HistogramFixedWidth", "histogram_fixed_width", "dtype")
through("UnravelIndex", "unravel_index")
through("Dilation2D", "nn.dilation2d", "strides rates padding")
through("FakeQuantWithMinMaxArgs", "fake_quant_with_min_max_args", "min max num_bits narrow_range")
through("FakeQuantWithMinMaxVars", "fake_quant_with_min_max_vars", "num_bits narrow_range")
through("FakeQuantWithMinMaxVarsPerChannel", "fake_quant_with_min_max_vars_per_channel", "num_bits narrow_range")
through("MatrixExponential", "linalg.expm")
through("MatrixSolveLs", "matrix_solve_ls", "fast")


def _with_implied_result(op_type: str) -> None:
    @converts(op_type)
    def build(*inputs: Tensor, Tout: DType, name: str) -> Any:
        result = checked(op_type, *inputs, name=name)
        if result.spec.dtype is not Tout:
            raise ValueError(f"its inputs give {result.spec.dtype.name}, where Tout says {Tout.name}")
        return result


for _kind in "Complex", "Real", "Imag", "Angle", "ComplexAbs":
    _with_implied_result(_kind)

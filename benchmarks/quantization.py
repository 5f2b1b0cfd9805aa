"""Top-1 of the demo networks before and after our quantisation, both run by onnxruntime.

Run: python -m benchmarks.quantization
"""

from benchmarks.pictures import onnxruntime_classifier, picture_set
from tvm_ext.model.frontends.demo import NETWORKS, fetch_demo
from tvm_ext.model.frontends.from_onnx.quantizer import quantize

ALLOWED_LOSS_POINTS = 2


def main() -> None:
    pictures = picture_set("imagenet")
    for name in NETWORKS:
        demo = fetch_demo(name)
        quantized = quantize(demo.model, [{"input": picture[None]} for picture in demo.calibration])
        before, after = (
            pictures.top1(onnxruntime_classifier(model.SerializeToString()), "imagenet")
            for model in (demo.model, quantized)
        )
        target = before - ALLOWED_LOSS_POINTS
        print(f"{name}: float {before:.1f}%, int8 {after:.1f}% (target: {target:.1f}% or more)")


if __name__ == "__main__":
    main()

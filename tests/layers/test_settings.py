"""What the feed-forward layers refuse, and what they give notice of."""

import pytest

from dtrain.errors import InputError
from tests.in_process import plan_of
from tests.jobs import layer
from tests.layers.cases import Case

FILTERS = "convolution_conf { num_filters: 2 }"
KAIMING = "param { init { type: kKaiming std: 0.01 } }"
OUT = 'store_conf { path: "out" }'


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("kAdd", sources="image data"), "give 4x6x6 and 3x8x8. Give them one shape"),
        (Case("kDivide"), "1 srclayers. Give a kDivide 2"),
        (Case("kPow", "pow_conf { power: inf }"), "not finite"),
        (Case("kLRN", "lrn_conf { local_size: 2000000001 }"), "Set it to 1,023 or less"),
        (Case("kLRN", "lrn_conf { knorm: inf }"), "knorm is inf"),
        (Case("kPooling", "pooling_conf { kernel: 20000 pad: 10000 }"), "pad is 10000"),
        (Case("kSlice", "slice_conf { num_slices: 2000000000 }"), "Set it to 65,536 or less"),
        (Case("kSlice", "slice_conf { slice_dim: 1 num_slices: 3 size: [1, 3] }"), "lists 2 parts"),
        (Case("kIm2col", sources="scores"), "needs images"),
        (Case("kBM", "bm_conf { epsilon: 0 }"), "epsilon is 0"),
        (Case("kBM", "bm_conf { momentum: 1.5 }"), "momentum is 1.5"),
        (Case("kBM", 'param {} param {} param { share_from: "image.bias" }'), "is a statistic"),
        (Case("kBM", 'param { user_type: "mine" }'), "no user types of params"),
        (Case("kArgSort", "argsort_conf { topk: 6 }", sources="scores"), "topk is 6"),
        (Case("kEuclideanLoss", sources="scores image", feeds=""), "compare 5 with 4x6x6"),
        (Case("kEuclideanLoss", sources="scores", feeds=""), "compare 5 with 1"),
        (Case("kNLLLoss", sources="scores", feeds=""), "Make it a kSoftmaxLoss"),
        (Case("kNLLLoss", sources="logs", feeds=""), "Add nllloss_conf"),
        (Case("kNLLLoss", "nllloss_conf { log_input: true }", None, "chances", ""), "Leave log_"),
        (Case("kAccuracy", sources="scores", feeds=""), "train net has no loss.*train_steps=0"),
        (Case("kAccuracy", sources="scores"), '"tested", which ends a net'),
        (Case("kCSVOutput", feeds="image"), "no file to write"),
        (
            Case("kRecordOutput", 'store_conf { path: "x" backend: "lmdb" }', feeds="image"),
            "kvfile",
        ),
        (
            Case("kCSVOutput", OUT, feeds="image", extra=layer("two", "kCSVOutput", "image", OUT)),
            "both write out",
        ),
        (Case("kDummy", "dummy_conf { input: true shape: 4 }", sources=""), r"shape is \[4\]"),
        (Case("kDummy", "dummy_conf { input: true output: true }"), "both an input and an output"),
        (
            Case("kConvolution", FILTERS, sources="image data", feeds="image"),
            r"\[2, 3, 3, 3\], but param .tested.weight. has \[2, 4, 3, 3\]",
        ),
        (
            Case("kConvolution", FILTERS, None, "image other", "tested tested tested"),
            "2 results for 3 readers",
        ),
    ],
)
def test_a_bad_layer_is_refused_with_its_cause(data, case, message):
    with pytest.raises(InputError, match=message):
        plan_of(case.job(data))


@pytest.mark.parametrize(
    ("case", "batch", "words"),
    [
        (Case("kCudnnPool", "pooling_conf { pool: AVG pad: 1 }"), 3, "which cuDNN leaves out"),
        (Case("kCSVOutput", 'store_conf { path: "x" separator: ";" }', feeds="image"), 3, "separ"),
        (Case("kIm2col", "convolution_conf { pad: 1 pad_x: 2 pad_y: 1 }"), 3, "pad_x has no"),
        (Case("kPooling", "pooling_conf { kernel: 2 kernel_y: 3 }"), 3, "kernel_y has no"),
        (Case("kPooling", "pooling_conf { global_pooling: true pad: 3 }"), 3, "pad has no"),
        (Case("kLRN", "lrn_conf { norm_region: WITHIN_CHANNEL knorm: 2 }"), 3, "knorm has no"),
        (Case("kDummy", "dummy_conf { shape: [2, 3] }"), 3, "without input: true"),
        (Case("kTanh", "label_count: 2"), 3, "label_count has no"),
        (Case("kTanh", "partition_dim: 0 partition_id: 1"), 3, "partition_id has no"),
        (Case("kTanh", "unroll_conn_type: kUnrollOneToAll shift: 1"), 3, "shift has no"),
        (Case("kConvolution", f"{FILTERS} {KAIMING}"), 3, "std has no effect on the kKaiming"),
        (Case("kBM", "param { init { type: kGaussian high: 2 } }"), 3, "high has no"),
        (Case("kBM", 'param { share_from: "image.bias" lr_scale: 0 }'), 3, 'on param "image.bias"'),
        (Case("kIm2col", FILTERS), 3, "num_filters has no effect"),
        (Case("kBM", "param {} param {} param { lr_scale: 0 }"), 3, "use_global_stats"),
        (Case("kBM", sources="scores"), 1, "statistics from one value"),
    ],
)
def test_a_surprise_gets_one_notice(data, case, batch, words):
    [notice] = plan_of(case.job(data, batch)).notices()
    assert notice.startswith('layer "tested"')
    assert words in notice

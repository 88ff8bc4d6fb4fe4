from dtrain.net.metrics import metrics_of
from dtrain.score import Score
from tests.in_process import plan_of
from tests.jobs import CLASSES, inputs, job_text, layer, linear

ENDS = {
    "main": ("kSoftmaxLoss", "fc", ""),
    "tower": ("kSoftmaxLoss", "fc", ""),
    "distance": ("kEuclideanLoss", "fc fc", ""),
    "top1": ("kAccuracy", "fc", ""),
    "top3": ("kAccuracy", "fc", "argsort_conf { topk: 3 }"),
}


def metrics(data, **scores):
    ends = "".join(layer(name, *rest) for name, rest in ENDS.items())
    plan = plan_of(job_text(inputs(data) + linear("fc", "data", CLASSES) + ends))
    return metrics_of(plan.model.graphs["test"], scores)


def test_a_loss_without_classes_has_no_accuracy_and_an_accuracy_no_loss(data):
    assert metrics(data, distance=Score(6, 0, 4)) == {"loss": 1.5}
    assert metrics(data, top3=Score(0, 3, 4)) == {"accuracy": 0.75}
    assert metrics(data) == {}


def test_losses_add_up_and_the_strictest_accuracy_counts(data):
    assert metrics(data, main=Score(2, 1, 4), distance=Score(6, 0, 4), top3=Score(0, 3, 4)) == {
        "loss": 2,
        "accuracy": 0.25,
        "losses": {
            "distance": {"loss": 1.5},
            "main": {"loss": 0.5, "accuracy": 0.25},
            "top3": {"accuracy": 0.75},
        },
    }


def test_towers_are_pooled_unless_a_layer_is_there_to_judge(data):
    towers = {"main": Score(1, 1, 5), "tower": Score(1, 3, 3)}
    assert metrics(data, **towers)["accuracy"] == 0.5
    assert metrics(data, **towers, top1=Score(0, 7, 8))["accuracy"] == 0.875

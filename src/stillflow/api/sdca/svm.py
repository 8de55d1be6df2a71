"""The linear support vector machine."""

from collections.abc import Mapping
from typing import Any

from stillflow.api.canned_estimator.contrib_learn_heads import binary_svm_head
from stillflow.api.estimator.contrib_learn import LearnEstimator
from stillflow.api.estimator.contrib_learn_spec import paths
from stillflow.api.feature_column.contrib_layers_models import weighted_sum_from_feature_columns
from stillflow.api.namespace import export
from stillflow.api.sdca.linear_optimizer import SDCAOptimizer
from stillflow.api.train.global_step import get_global_step


@export(*paths("estimators.svm", "SVM"))
class SVM(LearnEstimator):
    """Separates the classes 0 and 1 by a hyperplane. Each step is a pass of dual coordinate ascent over one batch."""

    def __init__(
        self,
        example_id_column: str,
        feature_columns: Any,
        weight_column_name: str | None = None,
        model_dir: Any = None,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        num_loss_partitions: int = 1,
        kernels: Any = None,
        config: Any = None,
        feature_engineering_fn: Any = None,
    ) -> None:
        if kernels is not None:
            raise ValueError("an SVM is linear and takes no kernels: map its features with tf.contrib.kernel_methods")
        optimizer = SDCAOptimizer(example_id_column, num_loss_partitions, None, l1_regularization, l2_regularization)
        head = binary_svm_head(weight_column_name=weight_column_name)
        columns = list(feature_columns)

        def model_fn(features: Any, labels: Any, mode: str) -> Any:
            features = features if isinstance(features, Mapping) else {"": features}
            logits, weights, bias = weighted_sum_from_feature_columns(features, columns, 1, scope="linear")
            problem = {**weights, "bias": bias}, weight_column_name, "hinge_loss", features, labels, get_global_step()
            return head.create_model_fn_ops(
                features, mode, labels, lambda _: optimizer.get_train_step(*problem)[1], logits
            )

        super().__init__(model_fn, model_dir, config, None, feature_engineering_fn)

    def predict_classes(
        self, x: Any = None, input_fn: Any = None, batch_size: int | None = None, as_iterable: bool | None = None
    ) -> Any:
        """The class of each example."""
        return self._predict_key("classes", x, input_fn, batch_size, as_iterable)

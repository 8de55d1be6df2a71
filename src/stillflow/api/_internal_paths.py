"""TensorFlow's private modules that programs import, and the public packages in which their names can be found."""

import re

# A public package, then private modules. Braces hold alternatives. Only what has no public form is declared elsewhere.
_TABLE = """
.             python python.client.{session,client_lib} python.module.module python.eager.{backprop,def_function}
.             python.framework.{ops,constant_op,dtypes,tensor_shape,tensor_spec,tensor_util,random_seed,sparse_tensor}
.             python.framework.{device,versions,importer,framework_lib} python.eager.context
.             python.ops.{array_ops,math_ops,check_ops,clip_ops,control_flow_ops,data_flow_ops,functional_ops,map_fn}
.             python.ops.{gradients,gradients_impl,init_ops,io_ops,linalg_ops,logging_ops,numerics,parsing_ops}
.             python.ops.{partitioned_variables,random_ops,resource_variable_ops,script_ops,sparse_ops,sort_ops}
.             python.ops.{special_math_ops,spectral_ops,standard_ops,state_ops,string_ops,template,tensor_array_ops}
.             python.ops.{variable_scope,variables,custom_gradient,histogram_ops,confusion_matrix,manip_ops,constant_op}
.             python.ops.{gen_array_ops,gen_math_ops,gen_state_ops,gen_data_flow_ops,gen_linalg_ops,gen_random_ops}
math          python.ops.{math_ops,gen_math_ops}
nn            python.ops.{nn,nn_ops,nn_impl,gen_nn_ops,embedding_ops,candidate_sampling_ops,ctc_ops,rnn}
nn.rnn_cell   python.ops.{rnn_cell,rnn_cell_impl,rnn.rnn_cell_impl}
train         contrib.learn.python.learn.monitored_session
nn.seq2seq    python.ops.seq2seq
image         python.ops.{image_ops,image_ops_impl,gen_image_ops}
losses        python.ops.losses.{losses,losses_impl,util}
metrics       python.ops.{metrics,metrics_impl}
sets          python.ops.sets contrib.metrics.python.ops.set_ops
.             python.ops.lookup_ops
lookup        python.ops.lookup_ops
contrib.lookup python.ops.lookup_ops contrib.lookup.lookup_ops
bitwise       python.ops.bitwise_ops
linalg        python.ops.linalg.linalg
distributions python.ops.distributions.{bernoulli,beta,categorical,distribution,kullback_leibler,normal,uniform}
distributions python.ops.distributions.{dirichlet,exponential,gamma,laplace,multinomial,student_t}
signal        python.ops.spectral_ops python.ops.signal.{fft_ops,dct_ops,spectral_ops,window_ops,shape_ops,mel_ops}
test          python.ops.gradient_checker python.platform.{test,googletest} python.framework.test_util python.eager.test
errors        python.framework.{errors,errors_impl}
graph_util    python.framework.{graph_util,graph_util_impl}
layers        python.layers.{base,core,convolutional,layers,normalization,pooling}
app           python.platform.app
flags         python.platform.flags
gfile         python.platform.gfile
logging       python.platform.{tf_logging,logging}
compat        python.util.compat
nest          python.util.nest python.data.util.nest
contrib.framework.nest python.util.nest python.data.util.nest
summary       python.summary.{summary,writer.writer}
contrib.summary python.ops.summary_ops_v2
data          python.data python.data.ops.{dataset_ops,iterator_ops,readers}
feature_column python.feature_column.{feature_column,feature_column_lib,feature_column_v2}
estimator     python.estimator.{estimator,estimator_lib,model_fn,run_config,training,exporter}
estimator.export python.estimator.export.{export,export_lib,export_output}
estimator.inputs python.estimator.inputs.{numpy_io,pandas_io}
saved_model   python.saved_model
train         python.training.{training,training_util,optimizer,slot_creator,saver,checkpoint_management}
train         python.training.{adadelta,adagrad,adam,ftrl,gradient_descent,momentum,rmsprop,moving_averages}
train         python.training.{input,coordinator,queue_runner,queue_runner_impl,supervisor,session_manager}
train         python.training.{basic_session_run_hooks,session_run_hook,monitored_session,learning_rate_decay}
train         python.training.{device_setter,server_lib,checkpoint_utils,summary_io} python.summary.summary_iterator
train         python.training.warm_starting_util
keras         python.keras python.keras._impl.keras contrib.keras contrib.keras.{api,python}.keras
keras.layers  python.keras.layers.{core,convolutional,recurrent,normalization,pooling,embeddings,merge,wrappers}
keras.layers  python.keras.layers.{advanced_activations,noise} python.keras.engine
keras.layers  python.keras.engine.{base_layer,input_layer,input_spec,topology}
keras.models  python.keras.engine python.keras.engine.{training,sequential,network,saving}
keras.layers  python.keras.layers.{local,convolutional_recurrent,cudnn_recurrent} python.keras.legacy.layers
keras.models  python.keras.engine.topology python.keras.saving
keras.backend python.keras.backend.{tensorflow_backend,common}
keras.losses  python.keras.objectives
keras.utils   python.keras.engine python.keras.utils.{io_utils,training_utils,multi_gpu_utils}
keras.utils   python.keras.utils.{generic_utils,np_utils,data_utils,layer_utils,vis_utils}
contrib.layers contrib.layers.python.layers contrib.layers.python.layers.{layers,initializers,regularizers,optimizers}
contrib.layers contrib.layers.python.layers.{feature_column,feature_column_ops,embedding_ops}
contrib.layers contrib.layers.python.layers.{encoders,normalization,summaries} contrib.layers.summaries
contrib.layers contrib.slim contrib.slim.{layers,initializers,regularizers,optimizers}
contrib.framework contrib.framework.python.{ops,framework} contrib.framework.python.ops.{variables,ops}
contrib.framework contrib.slim contrib.slim.variables contrib.framework.python.framework.{checkpoint_utils,tensor_util}
contrib.losses contrib.slim.losses contrib.losses.python.losses contrib.losses.python.losses.loss_ops
contrib.slim  contrib.slim.python.slim contrib.slim.python.slim.data
contrib.slim.nets contrib.slim.python.slim.nets
contrib.training contrib.training.python.training contrib.training.python.training.{hparam,training,evaluation}
contrib.opt   contrib.opt.python.training.{external_optimizer,weight_decay_optimizers,moving_average_optimizer}
contrib.rnn   contrib.rnn.python.ops.{core_rnn,core_rnn_cell,core_rnn_cell_impl,rnn,rnn_cell,lstm_ops}
contrib.metrics contrib.metrics.python.ops.{metric_ops,confusion_matrix_ops}
contrib.seq2seq contrib.seq2seq.python.ops.{attention_wrapper,basic_decoder,beam_search_decoder,beam_search_ops}
contrib.seq2seq contrib.seq2seq.python.ops.{decoder,helper,loss,seq2seq,decoder_fn,attention_decoder_fn}
contrib.legacy_seq2seq contrib.legacy_seq2seq.python.ops.seq2seq
contrib.learn.io contrib.learn.python.learn.learn_io.{numpy_io,pandas_io,generator_io}
contrib.crf   contrib.crf.python.ops.crf
contrib.eager contrib.eager.python.tfe
"""


# Generated ops that do something else than the public functions of their names.
_NAMESAKES = ("stack", "softmax_cross_entropy_with_logits", "sparse_softmax_cross_entropy_with_logits")


def _expand(word: str) -> list[str]:
    match = re.fullmatch(r"(.*)\{(.*)\}(.*)", word)
    return [match[1] + choice + match[3] for choice in match[2].split(",")] if match else [word]


SOURCES: dict[str, list[str]] = {}
"""Each private module, with the prefixes of the public paths that it stands for."""
for _package, *_words in map(str.split, _TABLE.strip().splitlines()):
    for _module in (module for word in _words for module in _expand(word)):
        SOURCES.setdefault(_module, []).append(f"{_package}.".lstrip("."))


def public_forms(path: str) -> list[str]:
    """The public paths that a private one may stand for."""
    module, _, rest = path.rpartition(".")
    while module and module not in SOURCES:
        module, _, part = module.rpartition(".")
        rest = f"{part}.{rest}"
    # The generated modules hid some ops behind an underscore, until 1.7. `python` itself shows only the top level.
    if ".gen_" in module and (rest := rest.lstrip("_")) in _NAMESAKES:
        return []
    return [prefix + rest for prefix in SOURCES.get(module, ()) if module != "python" or "." not in rest]

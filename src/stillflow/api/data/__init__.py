"""`tf.data`. The classes here build ops whose values are the recipes of `stillflow.pipelines`."""

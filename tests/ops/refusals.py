"""What the fused engine is known to refuse among the op tests. Any other refusal fails its test.

Under "auto", ONNX Runtime runs these models. When the engine learns one, delete its line.
"""

# Ops that it lacks.
OPS = {
    *("cond", "while_loop", "list_scatter"),
    *("non_zero", "non_maximum_suppression"),
    *("random_uniform", "random_normal", "random_bernoulli", "random_categorical"),
    *("atanh", "cosh", "sinh", "l2_pool"),
}

# Forms of an op that it lacks, by the test that has them.
FORMS = {
    # Arithmetic on a type that it has no kernel for.
    "test_float_division_for_every_sign": ["mod"],
    "test_resample_is_pytorchs": ["resample"],
    "test_resample_gives_the_examples_of_its_definition": ["resample"],
    "test_integer_powers_are_exact": ["pow"],
    "test_integer_products_keep_every_bit": ["linear"],
    "test_integers_keep_every_bit": ["reduce_mean"],
    # An LSTM that clips its cell, which takes a loop.
    "test_lstm_with_peepholes_activations_and_clip": ["lstm"],
    "test_bidirectional_lstm_lines_its_halves_up_in_time": ["lstm"],
    "test_an_lstm_of_no_steps_keeps_its_state": ["lstm"],
    # A step or a length that is worked out from the values of an input.
    "test_range": ["range_1d"],
    "test_a_long_range_of_floats_does_not_drift": ["range_1d"],
    "test_a_computed_range_of_indices_is_not_a_slice": ["range_1d"],
    # A scatter that leaves out the updates whose indices are out of range.
    "test_every_update_to_one_place_counts": ["scatter_nd"],
    "test_indices_out_of_range": ["scatter_nd"],
    "test_no_updates_change_nothing": ["scatter_nd"],
    # A sum over an empty axis.
    "test_matmul_follows_numpy": ["matmul"],
    "test_empty_tensors": ["reduce_sum"],
}

# The same, but only for a model with a flexible input or output.
FLEXIBLE_FORMS = {
    # Padding or cropping that depends on a flexible size.
    "test_same_padding": ["conv"],
    "test_conv_transpose_crops_or_extends_the_whole_result": ["conv_transpose"],
    "test_conv_transpose_in_three_dimensions": ["conv_transpose"],
    # An axis that must have a fixed size.
    "test_gather_along_axis_and_nd": ["gather_nd"],
    # Sizes that are worked out from a list of flexible length, or in floats.
    "test_fill": ["fill"],
    "test_an_empty_tensor_reshapes": ["reshape"],
    "test_ops_take_a_tensor_of_unknown_rank": ["reshape"],
    "test_joining_and_splitting": ["tile"],
    "test_tile_as_converters_spell_expand": ["tile"],
    "test_pad": ["pad"],
    "test_slices_are_read_and_written_as_in_numpy": ["slice_by_index", "slice_update"],
    "test_slice_by_size": ["slice_by_size"],
    "test_upsample_bilinear_is_pytorchs": ["upsample_bilinear"],
    "test_upsample_nearest_neighbor": ["upsample_nearest_neighbor"],
    "test_nearest_neighbor_resizing_takes_the_pixel_under_each_centre": ["resize"],
    "test_resize_over_three_axes_keeps_a_size_given_as_zero": ["resize"],
}

# Tests whose models it compiles, and whose inputs it then refuses.
INPUTS = {
    "test_a_zero_in_reshape_copies_the_size_counted_from_the_end",
    "test_matmul_follows_numpy",
    "test_empty_tensors",
}


def is_known(error, test, flexible):
    """Whether the refusal names an op that is listed for this test."""
    ops = [*OPS, *FORMS.get(test, ()), *(FLEXIBLE_FORMS.get(test, ()) if flexible else ())]
    return any(f" {op} '" in error.statement for op in ops)

/* The operator table. Each entry's file gives its shapes and maths, and holds the operators that
 * only its gradient uses. Apply one with PX_APPLY. */
#pragma once

#include "worker/graph/graph.h"

PX_SIMD_DECLARE(px_op, px_op_dense);       /* dense_simd.c */
PX_SIMD_DECLARE(px_op, px_op_add);         /* rows_simd.c */
PX_SIMD_DECLARE(px_op, px_op_multiply);    /* rows_simd.c */
PX_SIMD_DECLARE(px_op, px_op_columns);     /* rows_simd.c */
PX_SIMD_DECLARE(px_op, px_op_pack);        /* rows_simd.c */
PX_SIMD_DECLARE(px_op, px_op_embed);       /* embed_simd.c */
PX_SIMD_DECLARE(px_op, px_op_embed_back);  /* embed_simd.c */
PX_SIMD_DECLARE(px_op, px_op_moments);     /* interact_simd.c */
PX_SIMD_DECLARE(px_op, px_op_pairs);       /* interact_simd.c */
PX_SIMD_DECLARE(px_op, px_op_loss);        /* loss_simd.c */
PX_SIMD_DECLARE(px_op, px_op_dots);        /* dots_simd.c */
PX_SIMD_DECLARE(px_op, px_op_dropout);     /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_clip_factor); /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_scale);       /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_occurrences); /* training_simd.c */

/* Those for tensors of any shape. tensors.h has a function for each. */
PX_SIMD_DECLARE(px_op, px_op_map);             /* map_simd.c */
PX_SIMD_DECLARE(px_op, px_op_to_floats);       /* map_simd.c */
PX_SIMD_DECLARE(px_op, px_op_to_integers);     /* map_simd.c */
PX_SIMD_DECLARE(px_op, px_op_zip);             /* zip_simd.c */
PX_SIMD_DECLARE(px_op, px_op_compare);         /* zip_simd.c */
PX_SIMD_DECLARE(px_op, px_op_reduce);          /* reduce_simd.c */
PX_SIMD_DECLARE(px_op, px_op_gather);          /* gather_simd.c */
PX_SIMD_DECLARE(px_op, px_op_bag);             /* gather_simd.c */
PX_SIMD_DECLARE(px_op, px_op_convolve);        /* convolve_simd.c */
PX_SIMD_DECLARE(px_op, px_op_pool);            /* pool_simd.c */
PX_SIMD_DECLARE(px_op, px_op_pool_places);     /* pool_simd.c */
PX_SIMD_DECLARE(px_op, px_op_channel_moments); /* normalise_simd.c */
PX_SIMD_DECLARE(px_op, px_op_normalise);       /* normalise_simd.c */

/* Between a batch and those, in edges.c. */
extern const px_op px_op_present, px_op_scores, px_op_as_rows, px_op_places, px_op_row_losses;

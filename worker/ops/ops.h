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
PX_SIMD_DECLARE(px_op, px_op_moments);     /* interact_simd.c */
PX_SIMD_DECLARE(px_op, px_op_pairs);       /* interact_simd.c */
PX_SIMD_DECLARE(px_op, px_op_loss);        /* loss_simd.c */
PX_SIMD_DECLARE(px_op, px_op_dots);        /* dots_simd.c */
PX_SIMD_DECLARE(px_op, px_op_dropout);     /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_clip_factor); /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_scale);       /* training_simd.c */
PX_SIMD_DECLARE(px_op, px_op_sightings);   /* training_simd.c */

/* An .npz as a data file, with an array for each input of an imported model. A zip archive cannot
 * be read at any offset, so the arrays are spooled side by side. */
#pragma once

#include "worker/data/reader/reader.h"

extern const px_reader px_npz_reader;

// Hierarchical grouping: the two most similar neighbours merge, until one region is left.
#pragma once

#include "selective_search/regions.h"

namespace rcnn::search {

// The similarities that a strategy adds up.
enum Cue { kColour = 1, kTexture = 2, kSize = 4, kFill = 8 };

// The box of every region, first those given and then each merger's.
std::vector<Box<int>> group(std::vector<Region> regions, int cues);

}  // namespace rcnn::search

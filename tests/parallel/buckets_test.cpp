// The geometry of buckets, which needs no device and no other rank.
#include "parallel/zero/buckets.hpp"

#include <gtest/gtest.h>

#include "model/trace/counting_group.hpp"

namespace weft::parallel {
namespace {

struct Declared : ParameterRegistry {
  using ParameterRegistry::add;
};

TEST(Buckets, the_owned_pieces_of_all_ranks_cover_each_element_once) {
  const MeshShape shape{.dp = 3, .tp = 4};
  for (const Placement& placement : std::vector<Placement>{{Axis::rows, 4},
                                                           {Axis::cols, 4},
                                                           {Axis::cols, 4, {5, 5, 5}},
                                                           {Axis::rows, 2, {7, 7, 7}},
                                                           {Axis::rows, 2, {13, 4, 4}}}) {
    std::vector<int> hits(21 * 15);
    for (int rank = 0; rank < shape.ranks(); ++rank) {
      model::CallLog log;
      Mesh mesh(model::counting_groups(log), shape, rank);
      Declared parameters;
      parameters.add(parameters.add_unit(0), {.shape = {21, 15}, .placement = placement}, mesh.place().tp,
                     shape.tp);
      const Buckets buckets(parameters, mesh, {.zero = 1});
      std::vector<int> in_bucket(buckets[0].held.size());
      for (const Piece& piece : buckets.owned_pieces(20)) {
        EXPECT_LE(piece.box.size(), 20);
        for (int64_t row = 0; row < piece.box.rows.size(); ++row) {
          for (int64_t col = 0; col < piece.box.cols.size(); ++col) {
            ++hits.at((piece.box.rows.begin + row) * 15 + piece.box.cols.begin + col);
            EXPECT_EQ(++in_bucket.at(piece.offset + row * piece.stride + col), 1);
          }
        }
      }
    }
    EXPECT_EQ(hits, std::vector<int>(21 * 15, 1));
  }
}

}  // namespace
}  // namespace weft::parallel

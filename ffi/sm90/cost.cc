#include "sm90/cost.h"

#include "passes/split_f32.h"
#include "sm90/family.h"

namespace jaxgemm {
namespace {

struct WgmmaFit : HopperFit {
  JAXGEMM_FITTED(late_start);       // of a block that takes its whole SM
  JAXGEMM_FITTED(realigned_start);  // of a realigning kernel

  // A step of the mainloop.
  JAXGEMM_FITTED(column);             // of one wgmma
  JAXGEMM_FITTED(cooperative_step);   // more, where two groups share the tile
  JAXGEMM_FITTED(step_floor);         // its barriers and issue
  JAXGEMM_FITTED(load_latency);       // from asking for a stage to having it
  JAXGEMM_FITTED(multicast_latency);  // more, for each other block that shares it
  JAXGEMM_FITTED(stall);              // the share of a refill's wait that the ring never hides
  JAXGEMM_FITTED(bytes_into_sm);      // a clock
  JAXGEMM_FITTED(bytes_from_l2);      // a clock, to all SMs
  JAXGEMM_FITTED(coalesced_bytes_from_l2);  // where neighbouring SMs ask for a line together
  JAXGEMM_FITTED(unshared_bytes_from_l2);   // and where they want different slices of K
  JAXGEMM_FITTED(split_lines_in_sm);  // share of more traffic, where rows straddle cache lines
  JAXGEMM_FITTED(split_lines_in_l2);  // likewise
  JAXGEMM_FITTED(filled_row);         // of a box, past the edge
  JAXGEMM_FITTED(narrow_box);         // for each block that asks for the same one
  JAXGEMM_FITTED(copied_panel);       // of a misaligned operand
  JAXGEMM_FITTED(shifted_panel);      // to move that into place, for one group
  JAXGEMM_FITTED(realign_sharing);  // the share by which an SM's two blocks slow each other at that
  JAXGEMM_FITTED(packed_clusters);  // the share of clusters that share an SM while others idle

  // Between a block's tiles, by its schedule.
  JAXGEMM_FITTED(cooperative_gap);
  JAXGEMM_FITTED(pingpong_gap);
  JAXGEMM_FITTED(solo_gap);
  JAXGEMM_FITTED(paired_gap);        // where an SM holds two solo blocks
  JAXGEMM_FITTED(turn_overlap);      // exponent, of two groups' turns, and of time and power
  JAXGEMM_FITTED(epilogue_overlap);  // exponent, of a tile's stores and the next mainloop

  // Storing a tile.
  JAXGEMM_FITTED(store_start);      // of a block's last
  JAXGEMM_FITTED(detour);           // of a tile that has ops, or that TMA cannot store
  JAXGEMM_FITTED(chunk);            // a warp's time to send one by TMA
  JAXGEMM_FITTED(chunk_in_words);   // and where rows are aligned to 4 bytes
  JAXGEMM_FITTED(chunk_in_halves);  // or to 2
  JAXGEMM_FITTED(addend_chunk);     // to read one of c
  JAXGEMM_FITTED(bias);             // of a tile
  JAXGEMM_FITTED(rectified_unit);   // relu of 64 rows by 32 columns
  JAXGEMM_FITTED(logistic_unit);    // silu or gelu of as many
  JAXGEMM_FITTED(exact_gelu_unit);  // likewise
  JAXGEMM_FITTED(bytes_out_of_sm);  // a clock
  JAXGEMM_FITTED(split_sectors);    // share of more traffic, where rows straddle 32-byte sectors
  JAXGEMM_FITTED(odd_panels);       // and where tiles end within 256 bytes

  // Adding slices of K in a cluster.
  JAXGEMM_FITTED(cluster_sum);
  JAXGEMM_FITTED(cluster_sum_byte);   // for each byte of the tile's sums
  JAXGEMM_FITTED(cluster_sum_slice);  // and for each slice

  // A step's energy beside that of its sums, in columns of those.
  JAXGEMM_FITTED(arriving_row_energy);  // for each row that reaches shared memory
  JAXGEMM_FITTED(fetched_row_energy);   // and for each that is read from L2
  JAXGEMM_FITTED(pingpong_energy);      // for each column of a ping-pong tile
  JAXGEMM_FITTED(memory_energy);        // of a clock of device memory at its peak, for each SM

  // Shares by which device memory slows.
  JAXGEMM_FITTED(short_run);             // when it is read 128 bytes at a time
  JAXGEMM_FITTED(large_cluster_memory);  // when clusters of more than two read it
};
constexpr WgmmaFit kFit{{{"wgmma"}}};

// What the kernels that want K-major operands add to that.
struct KMajorFit : Fit {
  JAXGEMM_FITTED(start);  // of any but a swapped one
  JAXGEMM_FITTED(swapped_start);

  // A step of the mainloop.
  JAXGEMM_FITTED(transposing);                 // where it transposes any panel
  JAXGEMM_FITTED(transposed_panel);            // for each
  JAXGEMM_FITTED(transposed_panel_bandwidth);  // that it takes from wgmma, in shared memory
  JAXGEMM_FITTED(copied_panel);                // of a misaligned operand
  JAXGEMM_FITTED(promotion);                   // where a group waits for its sums
  JAXGEMM_FITTED(promoted_column);             // to add one to the f32 sums
  JAXGEMM_FITTED(scaled_column);               // more, where each has its own scale
  JAXGEMM_FITTED(promoting_slowdown);          // a share of the tensor cores' time
  JAXGEMM_FITTED(block_scale_slowdown);        // likewise
  JAXGEMM_FITTED(in_turn_slowdown);            // likewise, where the tile's halves take turns
  JAXGEMM_FITTED(narrow_promotion);            // for each panel of a, however narrow the tile
  JAXGEMM_FITTED(swapped_step);                // of a swapped tile
  JAXGEMM_FITTED(swapped_row);                 // for each row of a
  JAXGEMM_FITTED(split_products);              // split f32's, as a multiple of a 16-bit step
  JAXGEMM_FITTED(tf32_energy);                 // of a step, as a multiple of a 16-bit one's
  JAXGEMM_FITTED(byte_energy);                 // likewise
  JAXGEMM_FITTED(split_energy);                // likewise

  // Finishing a tile.
  JAXGEMM_FITTED(scaled_sum_column);  // to scale one
  JAXGEMM_FITTED(split_sum_column);   // to join split f32's terms in one
  JAXGEMM_FITTED(swapped_store_row);  // of a swapped tile

  // The passes before it, and the exact kernel.
  JAXGEMM_FITTED(repacking_kernel);         // beside its traffic
  JAXGEMM_FITTED(repacking_efficiency);     // the share of the bandwidth that it reaches
  JAXGEMM_FITTED(splitting_kernels);        // beside their traffic
  JAXGEMM_FITTED(splitting_efficiency);     // the share that they reach
  JAXGEMM_FITTED(short_splitting_kernels);  // these two again, for short lines
  JAXGEMM_FITTED(short_splitting_efficiency);
};
constexpr KMajorFit kKMajorFit{{"k_major"}};

// And those that read tf32 into registers, or whose height is fitted.
struct RegisterFit : Fit {
  JAXGEMM_FITTED(start);
  JAXGEMM_FITTED(shared_start);     // of one that reads nothing into registers
  JAXGEMM_FITTED(shared_step);      // likewise, beside its columns
  JAXGEMM_FITTED(store_start);      // of a tile that is stored from registers
  JAXGEMM_FITTED(staged_row);       // of a bare result that is turned in shared memory
  JAXGEMM_FITTED(traded_row);       // more, for any other result of such a tile
  JAXGEMM_FITTED(column);           // of one wgmma
  JAXGEMM_FITTED(turn);             // from the end of a group's step to the start of its next
  JAXGEMM_FITTED(narrowest);        // columns, below which a wgmma is no quicker
  JAXGEMM_FITTED(gap);              // between a block's tiles
  JAXGEMM_FITTED(energy);           // of a step, as a multiple of one from shared memory
  JAXGEMM_FITTED(stored_row);       // of a swapped tile, in 16 bits
  JAXGEMM_FITTED(stored_floats);    // or in f32
  JAXGEMM_FITTED(scattered_row);    // where the result does not lie in pairs
  JAXGEMM_FITTED(addend_row);       // to read one of c
  JAXGEMM_FITTED(cluster_sum_row);  // more than other kernels take
};
constexpr RegisterFit kRegisterFit{{"registers"}};

struct Estimate {
  const WgmmaKernel& kernel;
  const Plan& plan;
  const MatrixView& view;
  const Device& device;
  const TileOrder& order = plan.order;
  const double blocks = 1.0 * order.clusters * order.cluster_blocks;
  const double sms = sms_open_to_clusters(device, order.cluster_blocks);
  const int slots = plan.residency == Residency::kWhole ? 1 : 2;
  const double sharing = blocks_on_busiest_sm();
  // Blocks that run at once, as if every SM were that busy.
  const double readers = sharing * std::min(blocks, sms);
  // Of blocks, where the grid is larger than the GPU holds.
  const double rounds = std::ceil(blocks / (sms * slots));

  double clocks() const {
    const double width = tile_width();
    const bool has_tail = order.items > order.whole_items;
    const double last_width =
        has_tail ? std::min<double>(width, sum_columns(order.piece_n)) : width;
    const double steps = order.turn_steps(), lone = mainloop(width, order.item_steps);
    const double turns = (order.turns() - 1) * item(width, steps) + mainloop(last_width, steps);
    const double work = std::max(turns, (order.lone_items > 0) * lone) +
                        (rounds - 1) * (start() + lone + finish(width));
    return padding() + start() + throttled(overlapped({work, memory()}, kFit.memory_overlap)) +
           finish(last_width);
  }

 private:
  const KSplit& split() const { return order.split; }
  bool is(Schedule schedule) const { return kernel.tile.schedule == schedule; }
  bool realigns(Role role) const { return kernel.realigns(view, role); }
  bool is_k_major(Role role) const { return kernel.loaded_major(view, role) == Major::kK; }
  int64_t sum_columns(int64_t columns) const { return kernel.sum_columns(view, columns); }
  double tile_width() const {
    if (fits_height()) return kernel.tile_n;
    return std::min<int64_t>(
        kernel.tile_n, round_up<int64_t>(sum_columns(view.n.size),
                                         kernel.layout || in_registers() ? kColumnUnit : kPanel));
  }
  bool is_one_wave() const { return order.items <= order.clusters || order.lone_items > 0; }
  double sharers(Role role) const { return role == kA ? kernel.cluster.n : kernel.cluster.m; }
  double rows() const { return std::min<int64_t>(order.tile_m, view.m.size); }
  bool in_registers() const { return kernel.tile.reads_fragments && !promotes_fp8(); }
  bool fits_height() const { return kernel.tile.fits_height(); }
  bool swaps_fp8() const { return kernel.tile.swaps_operands && promotes_fp8(); }
  // Of a tile, as TMA fetches them.
  double panels_of_a() const {
    if (!fits_height()) return kernel.tile.a_panels();
    return 1.0 * round_up<int64_t>(rows(), plan.stages.a_rows) / kPanel;
  }
  // Of the wgmma of a group whose operand is in registers.
  double register_columns(double width) const {
    return overlapped(
        {fits_height() ? round_up<int64_t>(rows(), kWarpRows) : width, kRegisterFit.narrowest},
        kFit.turn_overlap);
  }
  double swapped_width() const { return std::max(16u, std::bit_ceil<uint32_t>(rows())); }
  int result_bytes() const {
    return split().reduction == Reduction::kWorkspace ? 4 : bytes_of(view.tensors[kD].dtype);
  }

  double blocks_on_busiest_sm() const {
    const double spread = std::min<double>(slots, std::ceil(blocks / sms));
    if (slots == 1 || order.cluster_blocks <= 2) return spread;
    return std::max(spread, 1 + kFit.packed_clusters * std::min(2.0, blocks / sms));
  }

  double start() const {
    return kFit.start +
           (in_registers()  ? kRegisterFit.start
            : fits_height() ? kRegisterFit.shared_start
            : swaps_fp8()   ? kKMajorFit.swapped_start
                            : kernel.tile.wants_k_major() * kKMajorFit.start) +
           (plan.residency == Residency::kHalf ? 0 : kFit.late_start) +
           kFit.starting_cluster(order.cluster_blocks) +
           (kernel.remedy == Remedy::kRealigned ? kFit.realigned_start : 0);
  }

  bool splits_lines(Role role) const {
    const bool pitch_fits = plan.workspace.has_copy(role) ||
                            kernel.row_axis(view, role).stride[role] % kernel.depth == 0;
    return !pitch_fits || (role == kB && !is_k_major(kB) && kernel.tile_n % kPanel);
  }

  // In a single wave, the block at the edge decides the time.
  double filling(Role role) const {
    const int64_t size = view.free_axis(role).size;
    if (realigns(role) || size < kPanel || !is_one_wave() || (role == kA && fits_height()))
      return 0;
    return kFit.filled_row * (round_up<int64_t>(size, kPanel) - size);
  }

  // Every block asks L2 for the same few lines of a narrow MN-major operand, row by row.
  double crowding(Role role) const {
    const double size = round_up<int64_t>(view.free_axis(role).size, 8);
    if (is_k_major(role) || size >= kPanel || realigns(role)) return 0;
    const double boxes = extent(view.batch) * (split().spans_blocks() ? split().slices() : 1);
    return kFit.narrow_box * std::max(1.0, readers / sharers(role) / boxes) *
           std::sqrt(kPanel / size);
  }

  double mainloop(double width, double steps) const {
    const double panels[] = {panels_of_a(),
                             std::ceil(std::min<double>(width, sum_columns(view.n.size)) / kPanel)};
    double arriving = 0, fetched = 0, transposed = 0, issue = kFit.step_floor;
    for (Role role : {kA, kB}) {
      const double panel_rows = role == kB      ? plan.stages.b_rows
                                : fits_height() ? kPanel
                                                : plan.stages.a_rows;
      const double bytes = panels[role] * panel_rows * kSwizzleBytes;
      // The larger operand is the less likely to be in L2, and so the better one to multicast.
      const double weight = 0.75 + view.bytes(role) / (2.0 * (view.bytes(kA) + view.bytes(kB)));
      arriving += bytes * (1 + splits_lines(role) * kFit.split_lines_in_sm);
      fetched += bytes * (1 + splits_lines(role) * kFit.split_lines_in_l2) * weight / sharers(role);
      issue += filling(role) + (realigns(role) ? panels[role] * realigned_panel() : 0);
      if (kernel.tile.transposes_panels() && !is_k_major(role)) transposed += panels[role];
    }
    if (kernel.tile.promotes_in_turn()) width = kernel.tile_n;
    const double multiply = multiplying(width) + transposed * kKMajorFit.transposed_panel_bandwidth;
    issue += waiting_step(width, transposed);
    const double from_l2 =
        split().reduction == Reduction::kCluster
            ? arriving / kFit.unshared_bytes_from_l2
            : fetched / (is_one_wave() ? kFit.coalesced_bytes_from_l2 : kFit.bytes_from_l2);
    const double step =
        overlapped({sharing * multiply + is(Schedule::kCooperative) * kFit.cooperative_step,
                    sharing * arriving / kFit.bytes_into_sm, readers * from_l2,
                    crowding(kA) + crowding(kB), issue, refill()},
                   kFit.step_overlap);
    return steps * (step + kFit.stall * refill());
  }

  bool promotes_fp8() const { return kernel.tile.arithmetic == Arithmetic::kFp8; }

  // The tensor cores' time for a step. A narrow wgmma waits for its operands.
  double multiplying(double width) const {
    const auto from_shared = [](double columns) {
      return kFit.column * std::max(columns, (kPanel + columns) / 2);
    };
    const int groups = kernel.tile.consumer_groups();
    if (in_registers()) return groups * kRegisterFit.column * register_columns(width);
    if (fits_height())
      return groups * from_shared(round_up<int64_t>(rows(), kWarpRows)) + kRegisterFit.shared_step;
    if (swaps_fp8()) return swapped_width() * kKMajorFit.swapped_row;
    return with_promotion(kernel.tile.a_panels() * from_shared(width));
  }

  // The same, from that of 16-bit operands.
  double with_promotion(double multiply) const {
    if (kernel.tile.splits_f32()) return multiply * kKMajorFit.split_products;
    if (!promotes_fp8()) return multiply;
    return multiply * (1 + kKMajorFit.promoting_slowdown +
                       view.has_block_scales() * kKMajorFit.block_scale_slowdown +
                       kernel.tile.promotes_in_turn() * kKMajorFit.in_turn_slowdown) +
           kKMajorFit.narrow_promotion * kernel.tile.a_panels();
  }

  // One group's time for a step, where it waits for its sums or transposes its panels.
  double waiting_step(double width, double transposed) const {
    if (swaps_fp8()) return kKMajorFit.swapped_step + swapped_width() * kKMajorFit.swapped_row;
    if (in_registers()) return kRegisterFit.turn + kRegisterFit.column * register_columns(width);
    if (!promotes_fp8() && transposed == 0) return 0;
    const bool each_column = view.has_block_scales() && scales_each_column(view);
    return width * kFit.column + (transposed > 0) * kKMajorFit.transposing +
           transposed * kKMajorFit.transposed_panel +
           promotes_fp8() *
               (kKMajorFit.promotion +
                width * (kKMajorFit.promoted_column + each_column * kKMajorFit.scaled_column));
  }

  bool takes_detour(int64_t width) const {
    if (kernel.tile.convolves || kernel.tile.loader != Loader::kTma) return true;
    if (split().uses_workspace() || fits_height()) return false;
    return epilogue_level(view) > EpilogueLevel::kBare ||
           alignment_class(view, kD, view.n) < kVectorBytes ||
           (width * result_bytes() % kSwizzleBytes != 0 && width < view.n.size);
  }

  // What holds the tensor cores up between the mainloop and the stores.
  double finishing(double width) const {
    const bool scales_sum = has_operand_scales(view.tensors) && !view.has_block_scales();
    return takes_detour(width) * kFit.detour +
           width * (scales_sum * kKMajorFit.scaled_sum_column +
                    kernel.tile.splits_f32() * kKMajorFit.split_sum_column) +
           activation(width / view.members()) + view.tensors[kBias].present * kFit.bias;
  }

  double realigned_panel() const {
    if (kernel.tile.wants_k_major()) return kKMajorFit.copied_panel;
    return (kFit.copied_panel + kFit.shifted_panel / kernel.tile.consumer_groups()) *
           (1 + kFit.realign_sharing * (sharing - 1));
  }

  // The shortest step that the ring's depth allows.
  double refill() const {
    const int in_use = realigns(kA) || realigns(kB) ? 2 : 1;
    const double in_flight = std::max(1, static_cast<int>(plan.stages.stages.divisor()) - in_use);
    if (order.item_steps <= in_flight) return 0;
    return (kFit.load_latency + kFit.multicast_latency * (kernel.cluster.size() - 1)) / in_flight;
  }

  double store_traffic() const {
    const int64_t pitch = view.m.stride[kD] * result_bytes();
    const bool has_odd_panels = kernel.tile_n % (2 * kPanel) && kernel.tile_n < view.n.size;
    // Rows that are aligned to 2 bytes take two stores for each chunk, which split more.
    const double split_rows = pitch % 4 ? 1.5 : pitch % 32 ? 1 : pitch % kSwizzleBytes ? 0.25 : 0;
    return 1 + split_rows * kFit.split_sectors + has_odd_panels * kFit.odd_panels;
  }

  double activation(double columns) const {
    if (split().uses_workspace() || (view.activation == Activation::kNone && !view.gated)) return 0;
    const double unit = view.activation <= Activation::kRelu        ? kFit.rectified_unit
                        : view.activation == Activation::kGeluExact ? kFit.exact_gelu_unit
                                                                    : kFit.logistic_unit;
    return unit * std::ceil(rows() / kPanel) * columns / kColumnUnit;
  }

  double swapped_stores() const {
    const bool is_partial = split().uses_workspace(), stages = kernel.tile.stages_transpose();
    if (stages && result_bytes() == 2 && epilogue_level(view) == EpilogueLevel::kBare &&
        alignment_class(view, kD, view.n) == kVectorBytes)
      return rows() * kRegisterFit.staged_row;
    const double row = !is_partial && !lies_in_pairs(view) ? kRegisterFit.scattered_row
                       : result_bytes() == 4               ? kRegisterFit.stored_floats
                                                           : kRegisterFit.stored_row;
    const double all = is_partial ? row
                                  : row * (1 + view.tensors[kD].twins.count) +
                                        view.tensors[kC].present * kRegisterFit.addend_row;
    return kRegisterFit.store_start +
           rows() * (all * sharing * kernel.tile.b_panels() / 2 + stages * kRegisterFit.traded_row);
  }

  double epilogue(double width) const {
    if (fits_height()) return swapped_stores() + finishing(width);
    if (swaps_fp8()) return rows() * kKMajorFit.swapped_store_row + activation(width);
    const int alignment = split().reduction == Reduction::kWorkspace
                              ? kVectorBytes
                              : alignment_class(view, kD, view.n);
    const double slabs = std::min<double>(kernel.tile.slabs(), std::ceil(rows() / kPanel));
    const double columns = width / view.members();
    const double chunks = slabs * std::ceil(columns * result_bytes() / kSwizzleBytes);
    const int outputs =
        split().uses_workspace() ? view.members() : 1 + view.tensors[kD].twins.count;
    const double fill = std::min<double>(1, rows() / kWarpRows);
    const double chunk = alignment == kVectorBytes ? kFit.chunk
                         : alignment >= 4          ? kFit.chunk_in_words * fill
                                                   : kFit.chunk_in_halves * fill;
    const double addend = view.tensors[kC].present ? kFit.addend_chunk : 0;
    const double written =
        outputs * rows() * std::min<double>(columns, view.n.size) * result_bytes();
    return std::max(chunks * (outputs * chunk + addend) + finishing(width),
                    sharing * written * store_traffic() / kFit.bytes_out_of_sm);
  }

  // One tile, where another follows it.
  double item(double width, double steps) const {
    const double multiply = mainloop(width, steps), store = epilogue(width);
    if (is(Schedule::kPingPong) || sharing > 1) {
      const double own = is(Schedule::kPingPong) ? (multiply + store) / 2 + kFit.pingpong_gap
                                                 : multiply / 2 + store + kFit.paired_gap;
      return overlapped({multiply, own}, kFit.turn_overlap);
    }
    if (in_registers() || fits_height()) return kRegisterFit.gap + multiply + store;
    if (is(Schedule::kSolo)) return kFit.solo_gap + multiply + store;
    const bool hides_stores = kernel.tile.holds_result() && result_bytes() == 2 &&
                              !view.tensors[kC].present && view.tensors[kD].twins.count == 0;
    if (!hides_stores) return kFit.cooperative_gap + multiply + store;
    const double exposed = finishing(width);
    return kFit.cooperative_gap + exposed +
           overlapped({multiply, store - exposed}, kFit.epilogue_overlap);
  }

  double finish(double width) const {
    if (split().reduction == Reduction::kCluster) {
      return kFit.cluster_sum + split().slices() * kFit.cluster_sum_slice +
             rows() * width * sizeof(float) * kFit.cluster_sum_byte +
             fits_height() * rows() * kRegisterFit.cluster_sum_row;
    }
    return kFit.with_second_kernel(kFit.store_start + epilogue(width), plan);
  }

  double throttled(double time) const {
    const double columns = 1.0 * view.m.size / kPanel * view.n.size * view.members() *
                           extent(view.batch) * view.steps();
    time *= kFit.power_slowdown(columns, time, kFit.turn_overlap, device);
    const double moving = kFit.memory_energy * memory() * device.sm_count / columns;
    return time * kFit.sustained_slowdown(columns, column_energy() + moving, time, device);
  }

  // Over that of bare 16-bit sums. A wide tile, and one that shares an operand, moves less for it.
  double column_energy() const {
    const double width = tile_width(), columns = width * order.tile_m / kPanel;
    const double fetched = order.tile_m / sharers(kA) + width / sharers(kB);
    const double sums = kernel.tile.splits_f32()           ? kKMajorFit.split_energy
                        : kernel.tile.element_bytes() == 4 ? kKMajorFit.tf32_energy
                        : kernel.tile.element_bytes() == 1 ? kKMajorFit.byte_energy
                                                           : 1;
    return sums * (in_registers() ? kRegisterFit.energy : 1) +
           is(Schedule::kPingPong) * kFit.pingpong_energy +
           ((order.tile_m + width) * kFit.arriving_row_energy + fetched * kFit.fetched_row_energy) /
               columns;
  }

  double memory() const {
    // A single wave's stores end in L2.
    double bytes = is_one_wave() ? 0 : store_traffic() * view.bytes(kD);
    bytes += view.bytes(kC);
    for (Role role : {kA, kB}) {
      const double span = role == kA ? order.tile_m * kernel.cluster.m
                                     : kernel.tile_columns(view) * kernel.cluster.n;
      const double lines = is_k_major(role) ? 1 : std::clamp(span / kPanel, 1.0, 4.0);
      bytes += view.bytes(role) * (1 + kFit.short_run * sharing / lines);
    }
    if (order.cluster_blocks > 2) bytes *= 1 + kFit.large_cluster_memory;
    return memory_clocks(bytes, device) / kFit.memory_efficiency;
  }

  double padding() const {
    const double bytes = plan.workspace.copied_bytes();
    if (kernel.tile.splits_f32() && has_short_lines(view, bytes))
      return kKMajorFit.short_splitting_kernels +
             memory_clocks(2 * bytes, device) / kKMajorFit.short_splitting_efficiency;
    if (kernel.tile.splits_f32())
      return kKMajorFit.splitting_kernels +
             memory_clocks(3 * bytes, device) / kKMajorFit.splitting_efficiency;
    if (kernel.tile.wants_k_major() && bytes > 0)
      return kKMajorFit.repacking_kernel +
             memory_clocks(2 * bytes, device) / kKMajorFit.repacking_efficiency;
    return bytes == 0 ? 0 : kFit.padding(bytes, device);
  }
};

}  // namespace

double WgmmaKernel::microseconds(const Plan& plan, const MatrixView& view,
                                 const Device& device) const {
  return Estimate{*this, plan, view, device}.clocks() / kClocksPerMicrosecond;
}

}  // namespace jaxgemm

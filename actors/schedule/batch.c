/* A receiver finds its tensors through pointers that were bound at compile time, so a message only
 * says that its sender has finished. One such message serves all arrows between two actors, and
 * also all arrows from that sender's ancestors. */
#include "actors/schedule/passes.h"

void px_set_batch_arrows(px_set *set, const px_ancestry *ancestry) {
  PX_EACH_ARROW (arrow, set) {
    if (!px_arrow_orders(arrow)) continue;
    PX_EACH_ARROW (other, set) {
      if (other->to != arrow->to || !px_arrow_orders(other)) continue;
      if (other->from == arrow->from ? other < arrow
                                     : px_precedes(ancestry, arrow->from, other->from))
        arrow->silent = true;
    }
  }
}

#include "actors/schedule/compile.h"
#include "actors/schedule/dump.h"
#include "actors/schedule/plan.h"
#include "actors/set/run.h"
#include "tests/support/check.h"

SUITE(passes);

static px_error err;
static px_pool *pool;
static px_set *set;

static px_actor *ignore(px_node *node, px_message *message) {
  return (void)node, (void)message, NULL;
}

static const px_kind pure = {.name = "pure", .pure = true}, effect = {.name = "effect"};
static const px_kind sender = {.name = "send", .link = PX_SENDS},
                     receiver = {.name = "recv", .link = PX_RECEIVES};
static const px_kind service = {.name = "service", .receive = ignore};

static void end(void) {
  px_pool_stop(pool);
  px_set_free(&set);
  px_pool_free(&pool);
}

static void begin(void) {
  end();
  OK(px_pool_new(2, 0, &pool, &err));
  OK(px_set_new(pool, NULL, &set, &err));
}

enum { KB = 1024 };

/* An actor with one output of 1 KB, and an input from each of `a` and `b` that is not NULL. */
static px_node *actor(const px_kind *kind, const char *name, px_node *a, px_node *b) {
  px_node *node = NULL, *inputs[] = {a, b};
  OK(px_set_add(set, (px_node_spec){kind, name, (a ? 1U : 0) + (b ? 1U : 0), 1, 0}, &node, &err));
  node->outputs[0].max_shape = px_matrix(PX_F32, KB / 4, 1);
  for (uint32_t i = 0; i < 2 && inputs[i]; i++) {
    node->inputs[i].max_shape = node->outputs[0].max_shape;
    OK(px_set_connect((px_port){inputs[i], 0}, node, i, &err));
  }
  return node;
}

static px_status compile(unsigned skipped) {
  return px_set_compile(set, &(px_compile_options){.skipped = skipped}, &err);
}

static px_set_costs measure_and_run(void) {
  px_set_costs costs;
  px_results results = {0};
  px_ancestry ancestry = {0};
  OK(px_set_measure(set, &ancestry, &costs, &err));
  px_ancestry_free(&ancestry);
  OK(px_set_run(set, (px_loop){0, 3, 30000}, &results, &err));
  px_results_free(&results);
  return costs;
}

Test(passes, a_residual_triangle_fuses, .fini = end) {
  begin();
  px_node *a = actor(&effect, "a", NULL, NULL);
  actor(&effect, "c", a, actor(&effect, "b", a, NULL));
  OK(compile(0));
  const px_set_costs costs = measure_and_run();
  cr_assert(costs.n_mailboxes == 1 && costs.n_messages == 0);
}

Test(passes, the_sides_of_a_diamond_stay_apart_and_the_way_back_does_not_deadlock, .fini = end) {
  begin();
  px_node *top = actor(&effect, "top", NULL, NULL), *left = actor(&effect, "left", top, NULL),
          *right = actor(&effect, "right", top, NULL);
  const px_node *bottom = actor(&effect, "bottom", left, right);
  OK(compile(0));
  cr_assert(left->head != right->head && top->head == bottom->head);
  const px_set_costs costs = measure_and_run();
  cr_assert(costs.n_mailboxes == 2 && costs.n_messages == 2);
  cr_assert(costs.arena_bytes == (size_t)3 * KB && costs.lower_bound_bytes == (size_t)3 * KB);
}

Test(passes, a_long_chain_runs_in_one_mailbox_and_two_buffers, .fini = end) {
  for (unsigned skipped = 0; skipped <= PX_PASS_PLAN; skipped += PX_PASS_PLAN) {
    begin();
    px_node *last = NULL;
    for (int i = 0; i < 300; i++) last = actor(&effect, "link", last, NULL);
    OK(compile(skipped));
    const px_set_costs costs = measure_and_run();
    cr_assert(costs.n_mailboxes == 1 && costs.lower_bound_bytes == (size_t)2 * KB);
    cr_assert_eq(costs.arena_bytes, (size_t)(skipped ? 300 : 2) * KB);
  }
}

Test(passes, arrows_between_two_actors_travel_as_one_message, .fini = end) {
  size_t n_messages[2];
  for (size_t batched = 0; batched < 2; batched++) {
    begin();
    px_node *a = actor(&effect, "a", NULL, NULL);
    actor(&effect, "b", a, a);
    OK(compile(PX_PASS_FUSE | (batched ? 0 : PX_PASS_BATCH)));
    n_messages[batched] = measure_and_run().n_messages;
  }
  cr_assert_eq(n_messages[0], n_messages[1] + 1);
}

Test(passes, what_nothing_needs_is_dropped_and_an_unread_tensor_keeps_only_its_order, .fini = end) {
  begin();
  px_node *a = actor(&pure, "a", NULL, NULL), *idle = actor(&pure, "idle", a, NULL);
  const px_node *idler = actor(&pure, "idler", idle, NULL);
  px_node *user = actor(&effect, "user", a, NULL);
  user->inputs[0].unread = true;
  OK(compile(0));
  cr_assert(idle->id == PX_NO_NODE && idler->id == PX_NO_NODE);
  cr_assert(set->arrows[0].type == PX_ARROW_CONTROL && set->arrows[0].from == a->id &&
            set->arrows[0].to == user->id);
  cr_assert_eq(measure_and_run().arena_bytes, KB);
}

Test(passes, the_checker_refuses_a_plan_that_only_most_schedules_would_survive, .fini = end) {
  begin();
  px_node *a = actor(&effect, "a", NULL, NULL);
  actor(&effect, "slow reader", a, NULL);
  px_node *later = actor(&effect, "later", actor(&effect, "b", a, NULL), NULL);
  OK(compile(0));
  px_ancestry ancestry = {0};
  OK(px_ancestry_find(&ancestry, set, &err));
  later->outputs[0].arena_offset = a->outputs[0].arena_offset;
  FAILS(px_plan_check(set, &ancestry, &err), PX_INTERNAL, "\"a\" and \"later\"");
  px_ancestry_free(&ancestry);
}

static px_node *first, *second;

static void begin_pair(void) {
  begin();
  first = actor(&effect, "first", NULL, NULL);
  second = actor(&effect, "second", first, NULL);
}

#define REFUSED(part) FAILS(compile(0), PX_INVALID, part)

Test(passes, validation_names_the_actors_of_a_bad_arrow, .fini = end) {
  begin_pair();
  OK(px_set_order(second, first, &err));
  actor(&effect, "behind", second, NULL);
  REFUSED("cycle: \"second\" waits for \"first\" waits for \"second\"");
  begin_pair();
  OK(px_set_connect((px_port){actor(&effect, "rival", NULL, NULL), 0}, second, 0, &err));
  REFUSED("input 0 of \"second\" is fed twice, by \"first\" and \"rival\"");
  begin_pair();
  set->n_arrows = 0;
  REFUSED("input 0 of \"second\" is never fed");
  second->inputs[0].store_key = "weights";
  REFUSED("\"second\" reads \"weights\", which the store lacks");
  begin_pair();
  second->inputs[0].max_shape.dtype = PX_U32;
  REFUSED("\"first\" gives f32[256,1], but input 0 of \"second\" takes u32[256,1]");
  second->inputs[0].max_shape = px_matrix(PX_F32, PX_UNBOUNDED, 1);
  REFUSED("takes f32[?,1]");
  set->arrows[0].slot = 1;
  REFUSED("input 1 of \"second\", which has no such input");
  set->arrows[0].output = 1;
  REFUSED("\"first\" has no output 1");
}

Test(passes, validation_names_unreachable_and_unpaired_actors_and_bad_positions, .fini = end) {
  begin_pair();
  const px_node *island = actor(&service, "island", NULL, NULL);
  REFUSED("\"island\" is unreachable");
  OK(px_set_order(island, second, &err));
  REFUSED("from \"island\" to \"second\" can never deliver");
  begin_pair();
  first->kind = &sender;
  REFUSED("\"first\" sends, but no actor receives");
  first->kind = &receiver;
  second->kind = &sender;
  REFUSED("\"first\" receives, but no actor before it sends");
  begin_pair();
  OK(px_set_result((px_port){first, 0}, 1, &err));
  REFUSED("\"first\" gives result 1, but nothing gives result 0");
  OK(px_set_result((px_port){second, 0}, 1, &err));
  REFUSED("\"first\" and \"second\" both give result 1");
}

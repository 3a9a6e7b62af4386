/* The option table of paramux-worker, and what each command requires of it. */
#include "worker/cli/options.h"
#include "comm/net/prometheus.h"

#include "actors/base/memory.h"
#include "actors/schedule/dump.h"
#include "comm/wire/partition.h"
#include "worker/data/reader/paths.h"
#include "worker/train/run_folder.h"

#include <libgen.h>

#define AT(member) offsetof(px_settings, member)

enum {
  SCORING = PX_PREDICT | PX_RECOMMEND | PX_EMBED,
  BOTH = PX_TRAIN | SCORING,
  READING = PX_TRAIN | PX_INSPECT,
  ALL = BOTH | PX_INSPECT | PX_ENCODE,
  SPLIT = BOTH | PX_EXPORT,
  CONNECTED = SPLIT | PX_SERVE,
  SAVED = SCORING | PX_EXPORT | PX_ENCODE | PX_SERVE,
  WRITING = PX_RUN | PX_EMBED | PX_EXPORT | PX_ENCODE
};

static const px_option table[] = {
    {"data", PX_OPTION_FILES, AT(data), BOTH | PX_ENCODE | PX_RUN, "data", "FILE...", NULL,
     .help = "The rows to train on or to predict: files, folders or globs; plain, gzip or zstd. - "
             "is standard input.",
     .may_change = true},
    {"follow", PX_OPTION_SWITCH, AT(follow), PX_TRAIN, "data", NULL, "false",
     .help = "Train without end on --data, a pipe or a folder into which finished files are moved "
             "under rising names. A file named _END ends a folder."},
    {"sample-rows", PX_OPTION_COUNT, AT(sample_rows), PX_TRAIN, "data", "N", NULL,
     .help = "With --follow: wait for so many first rows, and infer the columns' types from them. "
             "Default: 10000, or 1000 under --init-from.",
     .min = 10, .max = 1e8, .may_change = true},
    {"items", PX_OPTION_FILES, AT(items), PX_SERVE | PX_RECOMMEND | PX_EMBED, "data", "FILE...",
     NULL,
     .help =
         "The catalogue: rows with the columns that training had as --item. An item may repeat."},
    {"column", PX_OPTION_TEXT, AT(column), PX_EMBED, "data", "COL", NULL,
     .help = "Write the embedding of each distinct id that this column has in --data."},
    {"eval", PX_OPTION_FILES, AT(eval), PX_TRAIN, "data", "FILE...", NULL,
     .help = "Held-out rows, evaluated after each epoch. They steer a job only with --patience, or "
             "in tune.",
     .may_change = true},
    {"eval-split", PX_OPTION_REAL, AT(eval_split), PX_TRAIN, "data", "FRACTION", "0",
     .help = "Hold out this fraction of --data instead.", .max = 0.99},
    {"eval-after", PX_OPTION_TEXT, AT(reading.eval_after), PX_TRAIN, "data", "COL=VALUE", NULL,
     .help = "Hold out the rows of --data from this time, number or text on instead."},
    {"negative-share", PX_OPTION_REAL, AT(negative_share), PX_TRAIN, "data", "FRACTION", "1",
     .help = "Train on this share of the negatives, weighted so that predictions stay calibrated.",
     .min = 1e-6, .max = 1},
    {"format", PX_OPTION_CHOICE, AT(reading.format), READING, "data", "NAME", NULL,
     .help = "Detected if not given; csv covers any separator, and Parquet, Arrow and ORC.",
     .choices = px_format_names},
    {"separator", PX_OPTION_TEXT, AT(reading.separator), ALL | PX_SERVE, "data", "CHAR", NULL,
     .help = "One character, tab, ::, or space for any run of blanks. Default: the training data's "
             "if the text fits it, and otherwise detected."},
    {"quote", PX_OPTION_CHOICE, AT(reading.quote), ALL | PX_SERVE, "data", "STYLE", NULL,
     .help = "With none, a quote is plain text. Default: double, or as in the training data.",
     .choices = px_quote_names},
    {"escape", PX_OPTION_CHOICE, AT(reading.escape), ALL | PX_SERVE, "data", "STYLE", NULL,
     .help = "With backslash, one protects the next character, as MySQL and Spark write. Default: "
             "none, or as in the training data.",
     .choices = px_escape_names},
    {"missing", PX_OPTION_TEXT, AT(reading.missing), READING, "data", "WORD,...", NULL,
     .help = "More values that mean missing, in any column, as in --missing=-999,unknown."},
    {"header", PX_OPTION_SWITCH, AT(reading.header), ALL | PX_SERVE, "data", NULL, NULL,
     .help = "Whether each file's first row names the columns. Default: detected for each file."},
    {"decimal", PX_OPTION_CHOICE, AT(reading.decimal), ALL | PX_SERVE, "data", "STYLE", NULL,
     .help = "How numbers are written: 1234.5, 1,234.5 or 1.234,5. Default: as in the training "
             "data if the text fits that, and otherwise detected for each file.",
     .choices = px_decimal_names},
    {"skip-bad-rows", PX_OPTION_COUNT, AT(reading.skip_bad_rows), READING, "data", "N", "0",
     .help = "Leave out up to N rows that cannot be read, in the training and in the held-out "
             "files. It takes one more pass.",
     .max = 1e8, .may_change = true},
    {"label", PX_OPTION_TEXT, AT(reading.label), READING, "data", "COL", NULL,
     .help = "The column to predict: a name, or a number from 1. Default: the one named label."},
    {"labels", PX_OPTION_TEXT, AT(reading.labels), READING, "data", "COL,...", NULL,
     .help = "Several columns to predict at once, each as COL[=POSITIVE][:TASK][:WEIGHT]. A row "
             "may lack any of them."},
    {"item", PX_OPTION_TEXT, AT(reading.item), READING, "data", "COLS", NULL,
     .help = "For two-tower: the columns that describe the item. The others are the query, and "
             "every row is a positive pair."},
    {"positive", PX_OPTION_TEXT, AT(reading.positive), READING, "data", "VALUE,...", NULL,
     .help = "The labels that count as positive; all others are negative."},
    {"classes", PX_OPTION_TEXT, AT(reading.classes), READING, "data", "VALUE,...", NULL,
     .help = "Every class of a multiclass task, for when a sample would miss a rare one."},
    {"categorical", PX_OPTION_TEXT, AT(reading.categorical), READING, "data", "COLS", NULL,
     .help = "Columns to read as ids: a comma list with ranges, as in user,3,7-9."},
    {"numeric", PX_OPTION_TEXT, AT(reading.numeric), READING, "data", "COLS", NULL,
     .help = "Columns to read as numbers."},
    {"ignore", PX_OPTION_TEXT, AT(reading.ignore), READING, "data", "COLS", NULL,
     .help = "Columns to leave out."},
    {"list", PX_OPTION_TEXT, AT(reading.list), READING, "data", "COLS", NULL,
     .help = "Columns with several ids in a field, as in a|b|c or [a, b, c]."},
    {"sequence", PX_OPTION_TEXT, AT(reading.sequence), READING, "data", "COLS", NULL,
     .help = "Lists whose order counts, such as a history. The newest id comes last."},
    {"max-length", PX_OPTION_COUNT, AT(reading.max_length), READING, "data", "N", "50",
     .help = "A sequence keeps its last N ids.", .min = 1, .max = PX_MAX_SEQUENCE},
    {"list-separator", PX_OPTION_TEXT, AT(reading.list_separator), READING, "data", "CHAR", NULL,
     .help = "What separates those ids: one character, or space. Default: the vertical bar."},
    {"pooling", PX_OPTION_CHOICE, AT(reading.pooling), READING, "data", "NAME", "mean",
     .help = "How a list's ids are combined.", .choices = px_pooling_names},
    {"vector", PX_OPTION_TEXT, AT(reading.vector), READING, "data", "COLS", NULL,
     .help = "Columns with a fixed count of numbers in a field, as in [0.1, 0.2] or 0.1 0.2."},
    {"time", PX_OPTION_TEXT, AT(reading.time), READING, "data", "COLS", NULL,
     .help = "Columns of epoch seconds, to be read as an hour and a weekday like ISO times."},
    {"share", PX_OPTION_TEXT, AT(reading.share), READING, "data", "COL+COL,...", NULL,
     .help = "Columns in which the same text is the same id, as in item+history."},
    {"cross", PX_OPTION_TEXT, AT(reading.cross), READING, "data", "COL+COL,...", NULL,
     .help = "Add an id for each combination of these columns' values."},
    {"weight", PX_OPTION_TEXT, AT(reading.weight), READING, "data", "COL", NULL,
     .help = "The column with each row's weight in the loss and the metrics."},
    {"group", PX_OPTION_TEXT, AT(reading.group), READING | PX_PREDICT, "data", "COL", NULL,
     .help = "The column, or a LIBSVM qid, within whose values --task rank orders the rows. A "
             "binary task also reports the mean AUC within them.",
     .may_change = true},
    {"top", PX_OPTION_COUNT, AT(top), PX_SERVE | PX_TRAIN | PX_PREDICT | PX_RECOMMEND, "data", "K",
     "10", .help = "The length of a list: of the items found, and for NDCG and recall.", .min = 1,
     .max = 10000, .may_change = true},
    {"slice", PX_OPTION_TEXT, AT(slice), PX_TRAIN, "data", "COL,...", NULL,
     .help = "Also report the metrics for each value of these columns.", .may_change = true},
    {"carry", PX_OPTION_TEXT, AT(reading.carry), SCORING, "data", "COL,...", NULL,
     .help = "Print these columns before each prediction, as quoted CSV fields; embed writes them "
             "beside the vectors."},
    {"verbatim", PX_OPTION_SWITCH, AT(verbatim), PX_PREDICT | PX_RECOMMEND, "data", NULL, "false",
     .help = "Print text as it is, for a program. Otherwise an apostrophe goes before any that a "
             "spreadsheet would run as a formula."},
    {"fields", PX_OPTION_COUNT, AT(reading.fields), READING, "data", "N", NULL,
     .help = "The fields of libffm data. Default: as many as a sample has.", .min = 1,
     .max = PX_MAX_COLUMNS},
    {"buckets", PX_OPTION_COUNT, AT(reading.buckets), READING, "data", "N", NULL,
     .help = "Also embed each number by its log-scale bucket, N to each doubling; 0 for none. "
             "Default: what suits each column.",
     .max = 4096},
    {"shuffle", PX_OPTION_SWITCH, AT(shuffle), PX_TRAIN, "data", NULL, "true",
     .help = "Train in file order."},
    {"shuffle-memory", PX_OPTION_COUNT, AT(shuffle_memory), PX_TRAIN, "data", "MB", "24",
     .help = "A worker shuffles more rows than fit in this through $TMPDIR. The order is the same.",
     .min = 1, .max = 1e7, .per_process = true},

    {"model", PX_OPTION_TEXT, AT(model), PX_TRAIN, "model", "NAME|FILE.onnx", NULL,
     .help = "lr, fm, mlp, deepfm, wide-deep, dcn, dlrm, din, mmoe, two-tower, or a model of your "
             "own. If not given: "
             "deepfm; mlp for data without ids, din for a sequence that shares its ids, and "
             "two-tower with --item."},
    {"task", PX_OPTION_CHOICE, AT(reading.task), READING, "model", "NAME", NULL,
     .help = "Inferred from the labels if not given.", .choices = px_task_names},
    {"dim", PX_OPTION_COUNT, AT(dim), PX_TRAIN, "model", "N", NULL,
     .help =
         "The embedding dimension. Default: that of --pretrained; else 16, or 64 for two-tower.",
     .min = 1, .max = PX_MAX_DIM},
    {"hidden", PX_OPTION_TEXT, AT(hidden), PX_TRAIN, "model", "N,...", NULL,
     .help = "The units of each hidden layer. Default: 128,64; 64,32 from a million rows on; "
             "256,128 for data without ids."},
    {"init-std", PX_OPTION_REAL, AT(init_std), PX_TRAIN, "model", "X", NULL,
     .help = "The deviation of new embeddings. Default: by model and data, or 0.01 if a rate or "
             "optimizer is given.",
     .min = 1e-9, .max = 100},
    {"pretrained", PX_OPTION_FILES, AT(pretrained), PX_TRAIN, "model", "COL=FILE...", NULL,
     .help = "Start a column's embeddings from the ids and vectors in an .npz or Parquet file.",
     .may_change = true},
    {"cross-layers", PX_OPTION_COUNT, AT(cross_layers), PX_TRAIN, "model", "N", "2",
     .help = "The cross layers of dcn.", .min = 1, .max = PX_MAX_LAYERS},
    {"cross-rank", PX_OPTION_COUNT, AT(cross_rank), PX_TRAIN, "model", "N", NULL,
     .help = "The rank of their weights; 0 for full. Default: 64 if they have over 256 inputs.",
     .max = PX_MAX_UNITS},
    {"experts", PX_OPTION_COUNT, AT(experts), PX_TRAIN, "model", "N", "4",
     .help = "The experts of mmoe.", .min = 1, .max = PX_MAX_EXPERTS},
    {"temperature", PX_OPTION_REAL, AT(temperature), PX_TRAIN, "model", "X", "0.15",
     .help = "What two-tower's softmax divides its scores by.", .min = 1e-3, .max = 100},
    {"bottom", PX_OPTION_TEXT, AT(bottom), PX_TRAIN, "model", "N,...", "64",
     .help = "The layers of dlrm's bottom MLP, which takes the numeric columns."},

    {"input", PX_OPTION_FILES, AT(reading.inputs), PX_TRAIN, "imported model", "NAME=COLS...", NULL,
     .help = "The columns that feed an input. Default: the column of that name; else the numeric "
             "ones for floats, and the categorical ones for integers."},
    {"scale", PX_OPTION_SWITCH, AT(scale), PX_TRAIN, "imported model", NULL, "true",
     .help = "Feed columns of numbers as they are, and pixels over 255. Arrays are never scaled."},
    {"loss", PX_OPTION_TEXT, AT(loss), PX_TRAIN, "imported model", "OUTPUT", NULL,
     .help = "The output that is the loss: of each row, or their mean. Labels are then among the "
             "inputs."},
    {"freeze", PX_OPTION_TEXT, AT(freeze), PX_TRAIN, "imported model", "PATTERN,...", NULL,
     .help = "ONNX initializers (weights) not to train, by name; * and ? are wildcards. For a "
             "built-in model, the columns whose --pretrained vectors stay as they are."},
    {"train", PX_OPTION_TEXT, AT(train), PX_TRAIN, "imported model", "PATTERN,...", NULL,
     .help = "Initializers to train although --freeze matches them or they look like constants."},
    {"output", PX_OPTION_TEXT, AT(output), PX_PREDICT, "imported model", "NAME,...", NULL,
     .help = "Print these outputs as the model gives them, a column for each item of a row, in the "
             "place of the prediction."},

    {"min-count", PX_OPTION_COUNT, AT(min_count), PX_TRAIN, "tables of ids", "N", "1",
     .help = "An id gets an embedding once it has been seen N times, and zeros until then.",
     .min = 1, .max = 1e7},
    {"max-rows", PX_OPTION_COUNT, AT(max_rows), PX_TRAIN, "tables of ids", "N", NULL,
     .help = "Keep at most N embeddings, and evict the least recently used.", .min = PX_PARTITIONS,
     .max = 1e15},
    {"ttl", PX_OPTION_COUNT, AT(ttl), PX_TRAIN, "tables of ids", "STEPS", NULL,
     .help = "Evict embeddings that have not been used for this many steps.", .min = 1, .max = 1e9},
    {"row-type", PX_OPTION_CHOICE, AT(row_type), PX_TRAIN, "tables of ids", "NAME", "f32",
     .help = "The dtype in which embeddings are stored and sent. The optimizer's state stays f32.",
     .choices = px_row_type_names},

    {"optimizer", PX_OPTION_CHOICE, AT(optimizer), PX_TRAIN, "training", "NAME", NULL,
     .help = "For the dense weights. Default: adam; with ids, adagrad if --lr is given or the "
             "model is imported.",
     .choices = px_optimizer_names},
    {"lr", PX_OPTION_REAL, AT(lr), PX_TRAIN, "training", "RATE", NULL,
     .help = "The learning rate. Default: by model, optimizer and batch size.", .max = 1e30},
    {"sparse-optimizer", PX_OPTION_CHOICE, AT(sparse_optimizer), PX_TRAIN, "training", "NAME", NULL,
     .help = "The optimizer for embeddings. Default: a given --optimizer, or else adagrad.",
     .choices = px_optimizer_names},
    {"sparse-lr", PX_OPTION_REAL, AT(sparse_lr), PX_TRAIN, "training", "RATE", NULL,
     .help = "The learning rate for embeddings. Default: from the counts of ids; with --lr or "
             "--optimizer, the rate of the dense weights.",
     .max = 1e30},
    {"warmup", PX_OPTION_COUNT, AT(warmup), PX_TRAIN, "training", "STEPS", "0",
     .help = "Raise the learning rates linearly over the first steps.", .max = 1e15},
    {"decay", PX_OPTION_CHOICE, AT(decay), PX_TRAIN, "training", "NAME", "none",
     .help = "How they then fall to 0 at the last step.", .choices = px_decay_names},
    {"clip", PX_OPTION_REAL, AT(clip), PX_TRAIN, "training", "NORM", "0",
     .help = "Clip each worker's mean gradient to this norm; 0 for never.", .max = 1e30},
    {"dropout", PX_OPTION_REAL, AT(dropout), PX_TRAIN, "training", "SHARE", "0",
     .help = "The dropout probability in the hidden layers.", .max = 0.99},
    {"precision", PX_OPTION_CHOICE, AT(precision), PX_TRAIN, "training", "NAME", "f32",
     .help = "The dtype to which training rounds the operands of matrix products; sums stay f32. "
             "bf16 is for GPUs and for CPUs with AVX512-BF16, and slower on others.",
     .choices = px_precision_names},
    {"device", PX_OPTION_CHOICE, AT(device), PX_TRAIN, "training", "NAME", "cpu",
     .help = "Where the training steps run; the tables stay on the servers. test is a slow "
             "simulated device that is built with the tests.",
     .choices = px_device_names, .may_change = true},
    {"l1", PX_OPTION_REAL, AT(l1), PX_TRAIN, "training", "X", "0",
     .help = "The L1 penalty on the weights that a step touches.", .max = 1e30},
    {"l2", PX_OPTION_REAL, AT(l2), PX_TRAIN, "training", "X", "0",
     .help = "The L2 penalty on the weights that a step touches.", .max = 1e30},
    {"embedding-l2", PX_OPTION_REAL, AT(embedding_l2), PX_TRAIN, "training", "X", NULL,
     .help = "The L2 penalty on all embeddings, against the loss summed over the training rows. "
             "Default: from the counts of ids, or 0 if a rate, optimizer or penalty is given.",
     .max = 1e12},
    {"momentum", PX_OPTION_REAL, AT(momentum), PX_TRAIN, "training", "X", "0.9",
     .help = "The momentum optimizer's factor, and Adam's beta1.", .max = 0.9999},
    {"initial-accumulator", PX_OPTION_REAL, AT(initial_accumulator), PX_TRAIN, "training", "X",
     NULL,
     .help = "Adagrad's first sum of squares, and the square of FTRL's beta. Default: by batch "
             "size; with a given rate or optimizer, 1e-3 for --model lr and else 1e-5.",
     .min = 1e-20, .max = 1e20},
    {"epochs", PX_OPTION_COUNT, AT(epochs), PX_TRAIN, "training", "N", NULL,
     .help = "Passes over the data. Default: until the loss on a validation share of --data stops "
             "falling.",
     .min = 1, .max = 1e6, .may_change = true},
    {"batch-size", PX_OPTION_COUNT, AT(batch_size), PX_TRAIN, "training", "N", NULL,
     .help = "Rows in a step, over all workers. Default: from 16 to 1024, by the size of the data.",
     .min = 1, .max = 1e9},
    {"eval-every", PX_OPTION_COUNT, AT(eval_every), PX_TRAIN, "training", "STEPS", "0",
     .help = "Also evaluate every STEPS steps, at the end of that loop (see --loop-steps).",
     .max = 1e15, .may_change = true},
    {"patience", PX_OPTION_COUNT, AT(patience), PX_TRAIN, "training", "N", "0",
     .help = "Stop early after N evaluations with no lower loss; keep the best model. 0: never.",
     .max = 1e9},
    {"seed", PX_OPTION_COUNT, AT(seed), PX_TRAIN, "training", "N", "0",
     .help = "Decides the starting weights and the order of the rows.", .max = 0x1p64},
    {"loop-steps", PX_OPTION_COUNT, AT(loop_steps), PX_TRAIN, "training", "N", "100",
     .help = "Training pauses to log, evaluate or save only after a loop of N steps. It changes "
             "the model only with --staleness.",
     .min = 1, .max = 1e6},

    {"budget", PX_OPTION_TEXT, AT(budget), PX_TUNE_ONLY, "search", "TIME", NULL,
     .help = "Search for so long that the winner is trained after about this time, such as 30s, "
             "10m or 2h.",
     .may_change = true},
    {"trials", PX_OPTION_COUNT, AT(trials), PX_TUNE_ONLY, "search", "N", NULL,
     .help = "Try at most N sets of settings. Default: 28, or no limit with --budget.", .min = 1,
     .max = 1e6, .may_change = true},

    {"servers", PX_OPTION_TEXT, AT(servers), CONNECTED, "cluster", "A,B", NULL,
     .help = "Stand-alone servers, as tcp://HOST:PORT. Default: those of the MPI job, or one "
             "inside each worker.",
     .may_change = true},
    {"server-ranks", PX_OPTION_COUNT, AT(server_ranks), SPLIT, "cluster", "N", "0",
     .help = "Make the first N processes of an MPI job dedicated servers.", .max = 1e6,
     .per_process = true},
    {"threads", PX_OPTION_COUNT, AT(process.threads), CONNECTED | PX_RUN, "cluster", "N", NULL,
     .help = "Threads in this process. Default: its share of the cores.", .min = 1, .max = 1024,
     .per_process = true},
    {"timeout", PX_OPTION_REAL, AT(timeout), CONNECTED, "cluster", "SECONDS", "30",
     .help = "How long a peer may be silent before it counts as lost.", .min = 0.5, .max = 86400,
     .may_change = true},
    {"key-file", PX_OPTION_TEXT, AT(process.key_file), CONNECTED, "cluster", "FILE", NULL,
     .help = "The key of the stand-alone servers. Default: $XDG_CONFIG_HOME/paramux/key.",
     .per_process = true},
    {"encrypt", PX_OPTION_SWITCH, AT(process.encrypt), CONNECTED, "cluster", NULL, NULL,
     .help = "Encrypt all traffic, or none. Default: what leaves the host.", .may_change = true},
    {"interface", PX_OPTION_TEXT, AT(process.interface), SPLIT, "cluster", "NAME", NULL,
     .help = PX_INTERFACE_HELP, .per_process = true},
    {"staleness", PX_OPTION_COUNT, AT(staleness), PX_TRAIN, "cluster", "K", "0",
     .help = "A step does not see the updates of the K steps before it, so network and compute "
             "overlap. Still deterministic.",
     .max = PX_MAX_STALENESS},
    {"async", PX_OPTION_SWITCH, AT(async), PX_TRAIN, "cluster", NULL, "false",
     .help = "Apply each worker's gradient as it arrives. The model then depends on timing."},
    {"wire", PX_OPTION_CHOICE, AT(wire), PX_TRAIN, "cluster", "NAME", "f32",
     .help = "The dtype in which embeddings and their gradients travel in training. bf16 nearly "
             "halves the traffic; the servers' rows are not rounded.",
     .choices = px_precision_names},
    {"replicas", PX_OPTION_COUNT, AT(replicas), PX_TRAIN, "cluster", "N", "1",
     .help = "Keep each row on N of the --servers, and train on when one is lost.", .min = 1,
     .max = PX_MAX_REPLICAS, .may_change = true},

    {"out", PX_OPTION_TEXT, AT(out), PX_TRAIN, "run", "RUN", NULL,
     .help = "The folder for the model and its records. Default: the first free runs/N.",
     .may_change = true},
    {"overwrite", PX_OPTION_SWITCH, AT(overwrite), PX_TRAIN, "run", NULL, "false",
     .help = "Replace the run that is in that folder, once this one has a checkpoint.",
     .per_process = true},
    {"checkpoint-every", PX_OPTION_TEXT, AT(checkpoint_every), PX_TRAIN, "run", "STEPS|TIME", "10m",
     .help = "Save after this many steps, or a time such as 30s, 10m or 2h, when that loop "
             "ends. 0: only at the end.",
     .may_change = true},
    {"keep", PX_OPTION_COUNT, AT(keep), PX_TRAIN, "run", "N", "2",
     .help = "Keep the newest N checkpoints, and those that incremental ones among them need.",
     .min = 1, .max = 1e9, .may_change = true},
    {"resume", PX_OPTION_SWITCH, AT(resume), PX_TRAIN, "run", NULL, "false",
     .help = "Continue from the newest intact checkpoint in --out, or start if there is none.",
     .per_process = true},
    {"init-from", PX_OPTION_TEXT, AT(init_from), PX_TRAIN, "run", "RUN", NULL,
     .help = "Warm start: load another run's model, to train it on new data.", .may_change = true},
    {"from", PX_OPTION_TEXT, AT(from), SAVED, "run", "RUN", NULL,
     .help = "The folder of a run, or of one of its checkpoints."},
    {"wait", PX_OPTION_SWITCH, AT(wait), PX_SERVE, "run", NULL, "false",
     .help = "If the run has no checkpoint yet, or is not there, wait for one."},
    {"to", PX_OPTION_TEXT, AT(to), WRITING, "run", "FILE", NULL, .help = "The file to write."},

    {"check-numerics", PX_OPTION_SWITCH, AT(check_numerics), PX_TRAIN, "looking inside", NULL,
     "false", .help = "Stop at the first operator that yields a NaN or an infinity, and name it.",
     .per_process = true},
    {"dump-tensors", PX_OPTION_TEXT, AT(dump_tensors), PX_TRAIN, "looking inside", "DIR", NULL,
     .help = "Write every tensor of one step as DIR/worker-N/NAME.npy.", .per_process = true},
    {"dump-step", PX_OPTION_COUNT, AT(dump_step), PX_TRAIN, "looking inside", "N", "1",
     .help = "The step for --dump-tensors.", .min = 1, .max = 1e18, .per_process = true},
    {"trace", PX_OPTION_TEXT, AT(trace), PX_TRAIN, "looking inside", "FILE", NULL,
     .help = "Write a Chrome or Perfetto trace of all workers.", .per_process = true},
    {"skip-passes", PX_OPTION_TEXT, AT(skip_passes), PX_TRAIN, "looking inside", "NAME,...", NULL,
     .help = "Scheduler passes to leave out: prune, fuse, batch, plan, or all. The model stays the "
             "same.",
     .per_process = true},
    {"dump", PX_OPTION_CHOICE, AT(dump), PX_GRAPH_ONLY, "looking inside", "FORMAT", "text",
     .help = "How to print the graph.", .choices = px_dump_names, .per_process = true},

    {"name", PX_OPTION_TEXT, AT(name), PX_SERVE, "HTTP", "NAME", NULL,
     .help = "The model's name in URLs. Default: that of the run's folder."},
    {"listen", PX_OPTION_TEXT, AT(listen), PX_SERVE, "HTTP", "HOST:PORT", "127.0.0.1:8000",
     .help = "Port 0 picks a free one. Any address but loopback needs --token-file."},
    {"metrics", PX_OPTION_TEXT, AT(metrics), PX_TRAIN, "HTTP", "HOST:PORT", NULL,
     .help = PX_METRICS_HELP " The first worker does.", .per_process = true},
    {"token-file", PX_OPTION_TEXT, AT(token_file), PX_TRAIN | PX_SERVE, "HTTP", "FILE", NULL,
     .help = PX_TOKEN_FILE_HELP, .per_process = true},
    {"tls-cert", PX_OPTION_TEXT, AT(tls_cert), PX_SERVE, "HTTP", "FILE", NULL,
     .help = "Serve HTTPS with this certificate chain, in PEM."},
    {"tls-key", PX_OPTION_TEXT, AT(tls_key), PX_SERVE, "HTTP", "FILE", NULL,
     .help = "Its private key."},
    {"max-body", PX_OPTION_COUNT, AT(max_body), PX_SERVE, "HTTP", "MB", "16",
     .help = "A larger request gets 413.", .min = 1, .max = 1024},
    {"max-request-rows", PX_OPTION_COUNT, AT(max_request_rows), PX_SERVE, "HTTP", "N", "10000",
     .help = "A request with more rows gets 413.", .min = 1, .max = 1e6},
    {"max-connections", PX_OPTION_COUNT, AT(max_connections), PX_SERVE, "HTTP", "N", "256",
     .help = "A connection beyond these gets 503.", .min = 1, .max = 10000},
    {"idle-timeout", PX_OPTION_REAL, AT(idle_timeout), PX_SERVE, "HTTP", "SECONDS", "60",
     .help = "How long a connection may be idle, and a request may take to arrive.", .min = 1,
     .max = 86400},
};

px_options px_settings_options(px_settings *settings, uint32_t command) {
  return (px_options){table, PX_COUNT(table), command, .values = settings};
}

static px_status check_combinations(const px_options *options, px_error *err) {
  const px_settings *settings = options->values;
  if (options->command & WRITING && !(settings->to && *settings->to))
    return PX_FAIL(err, PX_INVALID, "there is no file to write\n  Name it with --to.");
  if (options->command == PX_RUN)
    return options->operand ? PX_OK
                            : PX_FAIL(err, PX_INVALID, "there is no model\n  Name its ONNX file.");
  if (!settings->data.count && !(options->command & (PX_EXPORT | PX_SERVE)) &&
      !(options->command == PX_EMBED && settings->items.count))
    return PX_FAIL(err, PX_INVALID, "there is no data\n  %s",
                   settings->resume
                       ? "Repeat the job's options, or give its job file, RUN/job.yaml."
                       : "Name its files with --data.");
  if (options->command == PX_RECOMMEND && !settings->items.count)
    return PX_FAIL(err, PX_INVALID,
                   "there are no items to choose from\n  Name their files with --items.");
  if (options->command & SAVED && !settings->from)
    return PX_FAIL(err, PX_INVALID, "there is no model\n  Name a finished run with --from.");
  if (settings->out && !*settings->out) return PX_FAIL(err, PX_INVALID, "--out is empty");
  if (settings->init_from && !*settings->init_from)
    return PX_FAIL(err, PX_INVALID, "--init-from is empty");
  const int n_held_out = (settings->eval.count > 0) + (settings->eval_split > 0) +
                         (settings->reading.eval_after != NULL);
  if (n_held_out > 1)
    return PX_FAIL(err, PX_INVALID,
                   "%s and %s both say what to evaluate on\n  Use one or the other.",
                   settings->eval.count ? "--eval" : "--eval-split",
                   settings->reading.eval_after ? "--eval-after" : "--eval-split");
  if ((settings->patience || settings->eval_every) && !n_held_out)
    return PX_FAIL(err, PX_INVALID,
                   "%s needs held-out rows\n  Give --eval, --eval-split or --eval-after.",
                   settings->patience ? "--patience" : "--eval-every");
  if (options->command == PX_TUNE && settings->init_from)
    return PX_FAIL(err, PX_INVALID,
                   "tune starts every trial afresh, and so cannot take --init-from\n  Use "
                   "paramux-worker train.");
  if (settings->resume && !settings->out)
    return PX_FAIL(err, PX_INVALID, "--resume needs the run's folder\n  Name it with --out.");
  if (settings->replicas > 1 && settings->async)
    return PX_FAIL(err, PX_INVALID,
                   "--replicas cannot go with --async: the copies would apply gradients in "
                   "different orders\n  Use --staleness instead.");
  return PX_OK;
}

/* A run may have been copied or moved, and earlier releases wrote `out` as it was typed. So the
 * `out` of a job file inside a run may name another run, which must come to no harm. The run's own
 * job.yaml resumes the folder that it lies in; of any other file we cannot tell what is meant. */
static px_status read_job_file(px_options *options, px_error *err) {
  px_settings *settings = options->values;
  const bool out_is_flag = settings->out != NULL;
  PX_TRY(px_options_read_yaml(options, options->operand, err));
  px_path for_folder, for_name;
  PX_TRY(px_path_format(&for_folder, err, "%s", options->operand));
  for_name = for_folder;
  const char *home = dirname(for_folder.text);
  if (out_is_flag || !settings->out || !px_is_run(home)) return PX_OK;
  const bool own = strcmp(basename(for_name.text), "job.yaml") == 0;
  if (px_same_file(home, settings->out) || (own && settings->resume))
    return px_options_keep(options, home, &settings->out, err);
  if (!(settings->overwrite || settings->resume) || !px_is_run(settings->out)) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "%s lies in one run, and its out names another, %s\n  Name the one to %s with --out.",
      options->operand, settings->out, settings->overwrite ? "replace" : "resume");
}

/* `names` may be folders and globs. What cannot be listed is reported when it is read. */
static bool is_among(const char *path, const px_files *names) {
  px_files files = {0};
  px_error later;
  bool found = false;
  if (px_paths_expand(names, &files, &later) == PX_OK)
    for (size_t i = 0; i < files.count; i++) found |= px_same_file(path, files.paths[i]);
  px_paths_free(&files);
  return found;
}

/* What a command writes must replace neither what it reads nor a part of a saved model. */
static px_status check_output(const px_options *options, const char *flag, const char *path,
                              px_error *err) {
  const px_settings *s = options->values;
  const char *const inputs[] = {options->operand, s->model, s->process.key_file};
  if (!path) return PX_OK;
  px_path real;
  const bool exists = realpath(path, real.text);
  bool is_input =
      exists && (is_among(path, &s->data) || is_among(path, &s->eval) || is_among(path, &s->items));
  for (size_t i = 0; i < PX_COUNT(inputs); i++)
    is_input |= inputs[i] && px_same_file(path, inputs[i]);
  for (size_t i = 0; i < s->pretrained.count; i++) {
    const char *file = px_assignment_of(s->pretrained.paths[i]).value;
    is_input |= file && px_same_file(path, file);
  }
  if (!exists) PX_TRY(px_path_format(&real, err, "%s", path));
  const char *folder = dirname(real.text);
  if (!is_input && !(px_folder_has(folder, "manifest") && px_folder_has(folder, "rows-0")))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s: %s is %s\n  Choose another place.", flag, path,
                 is_input ? "an input of this command" : "in a checkpoint");
}

px_status px_settings_read(px_options *options, int argc, char *const *argv, px_error *err) {
  px_settings *settings = options->values;
  options->takes_more_operands = options->command == PX_INSPECT;
  PX_TRY(px_options_parse(options, argc, argv, err));
  if (options->help) return PX_OK;
  if (options->command == PX_INSPECT && !options->operand)
    return PX_FAIL(err, PX_INVALID, "there is nothing to inspect\n  Name a run's folder, or data.");
  if (options->operand && options->command & SAVED)
    return PX_FAIL(err, PX_INVALID, "unexpected argument \"%s\"\n  The run goes after --from.",
                   options->operand);
  settings->reading.label_optional = options->command == PX_INSPECT;
  if (options->command != PX_INSPECT) {
    if (options->operand && options->command != PX_RUN) PX_TRY(read_job_file(options, err));
    PX_TRY(check_combinations(options, err));
    PX_TRY(check_output(options, "--to", settings->to, err));
    PX_TRY(check_output(options, "--trace", settings->trace, err));
    PX_TRY(check_output(options, "--dump-tensors", settings->dump_tensors, err));
  }
  return px_settings_check(options, err);
}

/* Whether a job's YAML has the key with which a line starts. It has the empty one at its end. */
static bool has_option(const char *job, const char *line) {
  const size_t size = strcspn(line, ":\n");
  while (strcspn(job, ":\n") != size || memcmp(job, line, size) != 0) {
    if (!(job = strchr(job, '\n'))) return false;
    job++;
  }
  return true;
}

static px_status name_difference(const char *mine, const char *first, uint32_t rank,
                                 px_error *err) {
  size_t line = 0;
  for (size_t i = 0; mine[i] == first[i]; i++) {
    if (!mine[i]) return PX_OK;
    if (mine[i] == '\n') line = i + 1;
  }
  /* An option that only one of them has moves the other's later lines up. */
  const bool mine_is_extra = !has_option(first, mine + line);
  if (mine_is_extra || !has_option(mine, first + line)) {
    const char *extra = (mine_is_extra ? mine : first) + line;
    return PX_FAIL(err, PX_INVALID,
                   "the workers were given different jobs: worker %u has \"%.*s\" where worker %u "
                   "has no such option",
                   mine_is_extra ? rank : 0, (int)strcspn(extra, "\n"), extra,
                   mine_is_extra ? 0 : rank);
  }
  return PX_FAIL(
      err, PX_INVALID,
      "the workers were given different jobs: worker 0 has \"%.*s\" where worker %u has \"%.*s\"",
      (int)strcspn(first + line, "\n"), first + line, rank, (int)strcspn(mine + line, "\n"),
      mine + line);
}

static px_status compare(const px_options *options, px_group *group, char **mine, char **first,
                         px_error *err) {
  const px_settings *settings = options->values;
  PX_TRY(px_options_to_yaml(options, mine, err));
  size_t size = strlen(*mine);
  PX_TRY(px_group_share(group, group->rank ? first : mine, &size, 0, err));
  bool resume = settings->resume; /* not in a job file, but all must do it or none */
  PX_TRY(px_group_broadcast(group, &resume, sizeof resume, 0, err));
  if (resume != settings->resume)
    return PX_FAIL(err, PX_INVALID, "only one of workers 0 and %u was given --resume", group->rank);
  return *first ? name_difference(*mine, *first, group->rank, err) : PX_OK;
}

px_status px_settings_compare(const px_options *options, px_group *group, px_error *err) {
  char *mine = NULL, *first = NULL;
  const px_status status = compare(options, group, &mine, &first, err);
  free(mine);
  free(first);
  return px_group_agree(group, status, err);
}

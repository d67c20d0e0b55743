/* The enums of the keys that take one of a fixed list of words. Each list gives both the enum and
 * the words that keys.def accepts. Where a key has the word "auto", it is first, and so is zero. */
#pragma once

#define CHOICE_CONSTANT(constant, word) constant,
#define CHOICE_WORD(constant, word) word,

/* The word for a value of the enum that was made from `choices`. */
#define CHOICE_NAME(choices, value) (((const char *const[]){choices(CHOICE_WORD)})[value])

// clang-format off
#define DEVICE_CHOICES(X) X(DEVICE_AUTO, "auto") X(DEVICE_CPU, "cpu") X(DEVICE_CUDA, "cuda")
typedef enum DeviceChoice { DEVICE_CHOICES(CHOICE_CONSTANT) } DeviceChoice;

#define CUDA_KERNELS_CHOICES(X) X(CUDA_KERNELS_AUTO, "auto") X(CUDA_KERNELS_PLAIN, "plain")
typedef enum CudaKernels { CUDA_KERNELS_CHOICES(CHOICE_CONSTANT) } CudaKernels;

#define TRISTATE_CHOICES(X) \
    X(TRISTATE_AUTO, "auto") X(TRISTATE_TRUE, "true") X(TRISTATE_FALSE, "false")
typedef enum Tristate { TRISTATE_CHOICES(CHOICE_CONSTANT) } Tristate;

#define DECIMAL_MARK_CHOICES(X) \
    X(DECIMAL_MARK_AUTO, "auto") X(DECIMAL_MARK_POINT, "point") X(DECIMAL_MARK_COMMA, "comma")
typedef enum DecimalChoice { DECIMAL_MARK_CHOICES(CHOICE_CONSTANT) } DecimalChoice;

#define ESCAPE_CHOICES(X) \
    X(ESCAPE_AUTO, "auto") X(ESCAPE_DOUBLE, "double") X(ESCAPE_BACKSLASH, "backslash") \
    X(ESCAPE_EVERYWHERE, "everywhere")
typedef enum Escape { ESCAPE_CHOICES(CHOICE_CONSTANT) } Escape;

#define UNLABELLED_CHOICES(X) \
    X(UNLABELLED_AUTO, "auto") X(UNLABELLED_SKIP, "skip") X(UNLABELLED_BAD, "bad")
typedef enum Unlabelled { UNLABELLED_CHOICES(CHOICE_CONSTANT) } Unlabelled;

#define SLOT_ORDER_CHOICES(X) \
    X(SLOT_ORDER_AUTO, "auto") X(SLOT_ORDER_SLOT_FEASIGN, "slot:feasign") \
    X(SLOT_ORDER_FEASIGN_SLOT, "feasign:slot")
typedef enum SlotOrder { SLOT_ORDER_CHOICES(CHOICE_CONSTANT) } SlotOrder;

#define SHARD_CHOICES(X) X(SHARD_AUTO, "auto") X(SHARD_ROWS, "rows") X(SHARD_SPLITS, "splits")
typedef enum Sharding { SHARD_CHOICES(CHOICE_CONSTANT) } Sharding;

#define GRADIENT_PRECISION_CHOICES(X) X(GRADIENTS_FP32, "fp32") X(GRADIENTS_BF16, "bf16")
typedef enum GradientPrecision { GRADIENT_PRECISION_CHOICES(CHOICE_CONSTANT) } GradientPrecision;

#define NORM_CHOICES(X) X(NORM_POST, "post") X(NORM_PRE, "pre")
typedef enum NormPosition { NORM_CHOICES(CHOICE_CONSTANT) } NormPosition;

#define OBJECTIVE_CHOICES(X) \
    X(OBJECTIVE_AUTO, "auto") X(OBJECTIVE_SINGLE_LABEL, "single_label") \
    X(OBJECTIVE_MULTI_LABEL, "multi_label") X(OBJECTIVE_REGRESSION, "regression") \
    X(OBJECTIVE_RERANKER, "reranker")
typedef enum Objective { OBJECTIVE_CHOICES(CHOICE_CONSTANT) } Objective;

#define EVICT_BY_CHOICES(X) X(EVICT_BY_AGE, "age") X(EVICT_BY_SCORE, "score")
typedef enum EvictBy { EVICT_BY_CHOICES(CHOICE_CONSTANT) } EvictBy;

#define TABLE_PLACEMENT_CHOICES(X) \
    X(TABLE_PLACEMENT_AUTO, "auto") X(TABLE_PLACEMENT_DEVICE, "device") \
    X(TABLE_PLACEMENT_HOST, "host")
typedef enum TablePlacement { TABLE_PLACEMENT_CHOICES(CHOICE_CONSTANT) } TablePlacement;

#define PRECISION_CHOICES(X) \
    X(PRECISION_FP32, "fp32") X(PRECISION_TF32, "tf32") X(PRECISION_BF16, "bf16") \
    X(PRECISION_FP16, "fp16")
typedef enum Precision { PRECISION_CHOICES(CHOICE_CONSTANT) } Precision;

#define ROW_PRECISION_CHOICES(X) \
    X(ROW_PRECISION_FP32, "fp32") X(ROW_PRECISION_FP16, "fp16") X(ROW_PRECISION_INT8, "int8")
typedef enum RowPrecision { ROW_PRECISION_CHOICES(CHOICE_CONSTANT) } RowPrecision;

#define SCORE_PRECISION_CHOICES(X) X(SCORE_PRECISION_FP32, "fp32") X(SCORE_PRECISION_INT8, "int8")
typedef enum ScorePrecision { SCORE_PRECISION_CHOICES(CHOICE_CONSTANT) } ScorePrecision;

#define LOSS_CHOICES(X) X(LOSS_SUM, "sum") X(LOSS_MEAN, "mean")
typedef enum LossReduction { LOSS_CHOICES(CHOICE_CONSTANT) } LossReduction;

#define OPTIMIZER_CHOICES(X) \
    X(OPTIMIZER_AUTO, "auto") X(OPTIMIZER_SGD, "sgd") X(OPTIMIZER_ADAGRAD, "adagrad") \
    X(OPTIMIZER_FTRL, "ftrl") X(OPTIMIZER_ADAM, "adam")
#define DENSE_OPTIMIZER_CHOICES(X) OPTIMIZER_CHOICES(X) X(OPTIMIZER_MUON, "muon")
typedef enum OptimizerChoice { DENSE_OPTIMIZER_CHOICES(CHOICE_CONSTANT) } OptimizerChoice;

#define SCHEDULE_CHOICES(X) \
    X(SCHEDULE_CONSTANT, "constant") X(SCHEDULE_LINEAR, "linear") \
    X(SCHEDULE_INVERSE_SQRT, "inverse_sqrt") X(SCHEDULE_NOAM, "noam") \
    X(SCHEDULE_LINEAR_WARMUP_DECAY, "linear_warmup_decay")
typedef enum Schedule { SCHEDULE_CHOICES(CHOICE_CONSTANT) } Schedule;

#define SENTENCE_LOSS_CHOICES(X) \
    X(SENTENCE_LOSS_AUTO, "auto") X(SENTENCE_LOSS_IN_BATCH, "in_batch") \
    X(SENTENCE_LOSS_COSENT, "cosent") X(SENTENCE_LOSS_MSE, "mse")
typedef enum SentenceLoss { SENTENCE_LOSS_CHOICES(CHOICE_CONSTANT) } SentenceLoss;

#define COMPARE_WITHIN_CHOICES(X) \
    X(COMPARE_WITHIN_BATCH, "batch") X(COMPARE_WITHIN_TRAINER, "trainer")
typedef enum CompareWithin { COMPARE_WITHIN_CHOICES(CHOICE_CONSTANT) } CompareWithin;

#define SIMILARITY_CHOICES(X) \
    X(SIMILARITY_AUTO, "auto") X(SIMILARITY_COSINE, "cosine") X(SIMILARITY_DOT, "dot") \
    X(SIMILARITY_EUCLIDEAN, "euclidean") X(SIMILARITY_MANHATTAN, "manhattan")
typedef enum Similarity { SIMILARITY_CHOICES(CHOICE_CONSTANT) } Similarity;

#define TIES_CHOICES(X) X(TIES_LOSS, "loss") X(TIES_FIRST, "first")
typedef enum Ties { TIES_CHOICES(CHOICE_CONSTANT) } Ties;

#define LANGUAGE_CHOICES(X) X(LANGUAGE_AUTO, "auto") X(LANGUAGE_EN, "en") X(LANGUAGE_ZH, "zh")
typedef enum Language { LANGUAGE_CHOICES(CHOICE_CONSTANT) } Language;

#define BLEU_TOKENIZER_CHOICES(X) \
    X(BLEU_TOKENIZER_AUTO, "auto") X(BLEU_TOKENIZER_13A, "13a") X(BLEU_TOKENIZER_NONE, "none") \
    X(BLEU_TOKENIZER_ZH, "zh") X(BLEU_TOKENIZER_CHAR, "char")
typedef enum BleuTokenizer { BLEU_TOKENIZER_CHOICES(CHOICE_CONSTANT) } BleuTokenizer;

#define ON_LOST_CHOICES(X) X(ON_LOST_STOP, "stop") X(ON_LOST_CONTINUE, "continue")
typedef enum OnLost { ON_LOST_CHOICES(CHOICE_CONSTANT) } OnLost;

#define BACKEND_CHOICES(X) \
    X(BACKEND_AUTO, "auto") X(BACKEND_LOCAL, "local") X(BACKEND_MPI, "mpi") \
    X(BACKEND_ZMQ, "zmq") X(BACKEND_NCCL, "nccl") X(BACKEND_PS, "ps")
typedef enum BackendChoice { BACKEND_CHOICES(CHOICE_CONSTANT) } BackendChoice;

#define MODE_CHOICES(X) \
    X(MODE_SYNC, "sync") X(MODE_HALF_ASYNC, "half_async") X(MODE_ASYNC, "async") \
    X(MODE_GEO, "geo") X(MODE_DOWNPOUR, "downpour")
typedef enum DistMode { MODE_CHOICES(CHOICE_CONSTANT) } DistMode;

#define DIST_ROLE_CHOICES(X) \
    X(DIST_ROLE_AUTO, "auto") X(DIST_ROLE_PSERVER, "pserver") X(DIST_ROLE_TRAINER, "trainer")
typedef enum DistRole { DIST_ROLE_CHOICES(CHOICE_CONSTANT) } DistRole;
// clang-format on

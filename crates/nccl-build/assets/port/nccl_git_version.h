// Stands in for the header that NCCL fills from whatever git repository surrounds the build.
#ifndef NCCL_GIT_BRANCH
#define NCCL_GIT_BRANCH "nccl-src"
#endif
#ifndef NCCL_GIT_COMMIT_HASH
#define NCCL_GIT_COMMIT_HASH "see-manifest"
#endif

/* Trains prices.yaml through TensorFlow's C API, saves it, and restores it in a new session.
 *
 *     prices GRAPH.pb CHECKPOINT_PREFIX
 *
 * The names of nodes are those in the manifest that `graphdsl build --manifest` writes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static TF_Graph *graph;
static TF_Status *status;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void check(const char *what) {
  if (TF_GetCode(status) != TF_OK) fail(what, TF_Message(status));
}

static void read_graph(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) fail(path, "cannot be read");
  TF_Buffer bytes = {.length = (size_t)ftell(file)};
  void *data = malloc(bytes.length);
  rewind(file);
  if (!data || fread(data, 1, bytes.length, file) != bytes.length) fail(path, "cannot be read");
  bytes.data = data;
  TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(graph, &bytes, options, status);
  check(path);
  TF_DeleteImportGraphDefOptions(options);
  free(data);
  fclose(file);
}

static const TF_Operation *node(const char *name) {
  TF_Operation *found = TF_GraphOperationByName(graph, name);
  if (!found) fail(name, "is not in the graph");
  return found;
}

/* The manifest's "town:0" is output 0 of the node "town". */
static TF_Output tensor(const char *name) { return (TF_Output){(TF_Operation *)node(name), 0}; }

static TF_Tensor *floats(const float *values, int64_t count) {
  TF_Tensor *made = TF_AllocateTensor(TF_FLOAT, &count, 1, count * sizeof(float));
  memcpy(TF_TensorData(made), values, count * sizeof(float));
  return made;
}

/* A rank of 0 makes a scalar. The cells only point at the texts, which must outlive the tensor. */
static TF_Tensor *strings(const char **texts, int64_t count, int rank) {
  TF_Tensor *made = TF_AllocateTensor(TF_STRING, &count, rank, count * sizeof(TF_TString));
  TF_TString *cells = TF_TensorData(made);
  for (int64_t i = 0; i < count; i++) {
    TF_StringInit(&cells[i]);
    TF_StringAssignView(&cells[i], texts[i], strlen(texts[i]));
  }
  return made;
}

static TF_Session *open_session(void) {
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session = TF_NewSession(graph, options, status);
  check("opening a session");
  TF_DeleteSessionOptions(options);
  return session;
}

/* Runs a node that gives no tensor, such as `init`, a training step, `save` or `restore`. */
static void run(TF_Session *session, const char *name, TF_Output *fed, TF_Tensor **values, int n) {
  const TF_Operation *target = node(name);
  TF_SessionRun(session, NULL, fed, values, n, NULL, NULL, 0, &target, 1, NULL, status);
  check(name);
}

static void print_estimate(TF_Session *session, const char *label, const char *town, float rooms) {
  TF_Output fed[] = {tensor("town"), tensor("rooms")}, fetched = tensor("estimate");
  TF_Tensor *values[] = {strings(&town, 1, 1), floats(&rooms, 1)}, *result;
  TF_SessionRun(session, NULL, fed, values, 2, &fetched, &result, 1, NULL, 0, NULL, status);
  check("estimate");
  printf("%s: %.1f\n", label, *(float *)TF_TensorData(result));
  TF_DeleteTensor(result);
  for (int i = 0; i < 2; i++) TF_DeleteTensor(values[i]);
}

int main(int argc, const char **argv) {
  if (argc != 3) fail("usage", "prices GRAPH.pb CHECKPOINT_PREFIX");
  graph = TF_NewGraph();
  status = TF_NewStatus();
  read_graph(argv[1]);

  TF_Session *session = open_session();
  run(session, "init", NULL, NULL, 0);
  print_estimate(session, "before training", "Oslo", 4);

  const char *towns[] = {"Oslo", "Oslo", "Porto", "Porto"};
  const float rooms[] = {1, 3, 2, 4}, prices[] = {7, 11, 5, 9};
  TF_Output inputs[] = {tensor("town"), tensor("rooms"), tensor("price")};
  TF_Tensor *batch[] = {strings(towns, 4, 1), floats(rooms, 4), floats(prices, 4)};
  for (int step = 0; step < 1000; step++) run(session, "step", inputs, batch, 3);
  print_estimate(session, "after training", "Oslo", 4);

  TF_Output path = tensor("save/path");
  TF_Tensor *prefix = strings(&argv[2], 1, 0);
  run(session, "save", &path, &prefix, 1);
  TF_DeleteSession(session, status);

  session = open_session();
  run(session, "restore", &path, &prefix, 1);
  print_estimate(session, "restored", "Oslo", 4);

  TF_DeleteSession(session, status);
  for (int i = 0; i < 3; i++) TF_DeleteTensor(batch[i]);
  TF_DeleteTensor(prefix);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}

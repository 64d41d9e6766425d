// Reads and validates a graph file of format 1, as docs/graph-file.md gives it. It knows the core ops alone.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

static_assert(std::endian::native == std::endian::little, "the file's numbers are copied as they are");

// In the order of gr.OPS.
enum Op : uint8_t {
    ADD, SUB, MUL, DIV, POW, MAXIMUM, MINIMUM, LT, LE, NEG, ABS, EXP, LOG, LOG1P, EXPM1, SQRT, SIN, COS, TANH, ERF,
    ERFC, SIGMOID, SOFTPLUS, WHERE, SUM, DOT, LOGSUMEXP, SOFTMAX, STOP_GRADIENT, FLOOR
};

// Values are numbered: inputs, constants, then results in order. Op i reads operands[offsets[i]] up to offsets[i + 1].
struct Graph {
    size_t n_inputs, n_values, output;
    std::vector<double> constants;
    std::vector<Op> ops;
    std::vector<uint32_t> offsets, operands;
};

inline void require(bool holds, const char *fault) {
    if (!holds) throw std::runtime_error(fault);
}

// Takes n items and their CRC-32 off the front of the bytes. It allocates nothing that the file does not hold.
template <class T> std::vector<T> take(std::string_view &bytes, uint64_t n) {
    const uint64_t size = n * sizeof(T);
    require(size + 4 <= bytes.size(), "the file is cut short");
    uint32_t crc = ~0u, stated;
    for (unsigned char byte : bytes.substr(0, size)) {
        crc ^= byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320u;
    }
    std::memcpy(&stated, bytes.data() + size, 4);
    require(~crc == stated, "a checksum is wrong");
    std::vector<T> items(n);
    if (n) std::memcpy(items.data(), bytes.data(), size);
    bytes.remove_prefix(size + 4);
    return items;
}

inline bool takes(Op op, size_t n) {
    if (op >= SUM && op <= SOFTMAX) return n > 0 && (op != DOT || n % 2 == 0);
    return n == (op <= LE ? 2u : op == WHERE ? 3u : 1u);
}

// Throws unless every index of the graph is safe to use unchecked.
inline Graph read_graph(const char *path) {
    std::ifstream file(path, std::ios::binary);
    require(file.is_open(), "the file cannot be opened");
    const std::string contents(std::istreambuf_iterator<char>(file), {});
    std::string_view bytes = contents;
    require(bytes.starts_with("\x89GRAPH\r\n"), "it is no graph file");
    require(bytes.substr(8).starts_with(std::string_view("\1\0\0\0", 4)), "its format is not 1");

    enum { N_INPUTS = 3, N_DATA, N_CONSTANTS, N_OPS, N_OPERANDS, N_OUTPUTS, N_AXES };
    const auto header = take<uint32_t>(bytes, 10);
    Graph graph;
    graph.constants = take<double>(bytes, header[N_CONSTANTS]);
    graph.ops = take<Op>(bytes, header[N_OPS]);
    graph.offsets = take<uint32_t>(bytes, uint64_t{header[N_OPS]} + 1);
    graph.operands = take<uint32_t>(bytes, header[N_OPERANDS]);
    const auto outputs = take<uint32_t>(bytes, header[N_OUTPUTS]);
    take<uint32_t>(bytes, header[N_AXES]);
    require(bytes.empty(), "the file is longer than its counts say");
    require(outputs.size() == 1 && !header[N_AXES] && !header[N_DATA], "it needs one scalar output and no data");

    graph.n_inputs = header[N_INPUTS];
    graph.n_values = graph.n_inputs + graph.constants.size();
    require(graph.offsets.front() == 0 && graph.offsets.back() == graph.operands.size(), "an offset is wrong");
    for (size_t i = 0; i < graph.ops.size(); i++) {
        const size_t start = graph.offsets[i], end = graph.offsets[i + 1];
        require(start <= end && end <= graph.operands.size(), "an offset is wrong");
        require(graph.ops[i] <= FLOOR, "it has an op that is no core op: decompose it");
        require(takes(graph.ops[i], end - start), "an op has the wrong number of operands");
        for (size_t k = start; k < end; k++) require(graph.operands[k] < graph.n_values, "a value is read too soon");
        graph.n_values += graph.ops[i] == SOFTMAX ? end - start : 1;
    }
    graph.output = outputs[0];
    require(graph.output < graph.n_values, "the output does not exist");
    require(graph.n_values <= 100'000'000, "it has too many values");
    return graph;
}

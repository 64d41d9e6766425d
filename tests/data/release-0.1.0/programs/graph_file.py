import gradrace as gr

graph = gr.trace(lambda x, data: gr.softplus(x @ data), 3, n_data=3)
graph.save("model.graph")
assert gr.load("model.graph") == graph
print(graph)  # its counts, depth, width and ops by kind

/* The gated linear unit. */
#include "kernels/cuda/activation.cuh"

/* With no `y_gradients` this is the forward pass. */
template <int N>
static __global__ void apply_gate(Gate gate, NumberType type, const float *y_gradients,
                                  float *x_gradients)
{
    const Numbers x = {gate.x, type}, dx = {x_gradients, type};
    FOR_EACH_THREAD (i, gate.rows * gate.width / N) {
        size_t left = i * N / gate.width * gate.width + i * N, right = left + gate.width;
        Pack<N> values = x.load<N>(left), others = x.load<N>(right), dy = {};
        if (y_gradients)
            dy = Numbers{y_gradients, type}.load<N>(i * N);
        Pack<N> y, by_left, by_right;
        FOR_EACH_OF_PACK (j) {
            Activated activated = activate(gate.activation, values.at[j]);
            if (gate.activation == ACTIVATION_RELU)
                activated.derivative = values.at[j] > 0 ? 1 : 0;
            y.at[j] = activated.value * others.at[j];
            by_left.at[j] = dy.at[j] * others.at[j] * activated.derivative;
            by_right.at[j] = dy.at[j] * activated.value;
        }
        if (y_gradients) {
            dx.store(left, by_left);
            dx.store(right, by_right);
        } else {
            Numbers{gate.y, type}.store(i * N, y);
        }
    }
}

void launch_gate_backward(Launcher *launcher, const Gate *gate, const float *y_gradients,
                          float *x_gradients)
{
    size_t count = gate->rows * gate->width;
    size_t pack = can_pack(gate->width, gate->x, gate->y, y_gradients, x_gradients) ? PACK : 1;
    if (count)
        LAUNCH_PACKED(pack, apply_gate, blocks_for(count / pack), BLOCK, launcher, *gate,
                      number_type(launcher, gate->is_16_bit), y_gradients, x_gradients);
}

void launch_gate_forward(Launcher *launcher, const Gate *gate)
{
    launch_gate_backward(launcher, gate, NULL, NULL);
}
